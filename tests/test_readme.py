import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_example_prints_the_figure_in_its_comment(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(example, {})
    # One class is found exactly. The other has IoU 49/60, which reaches 7 of the 10 thresholds.
    assert float(capsys.readouterr().out.splitlines()[-1]) == pytest.approx((1 + 0.7) / 2, abs=1e-12)
    assert example.rstrip().endswith("# 0.85")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
