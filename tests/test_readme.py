import json
import re
from pathlib import Path

import keras
import pytest

import keras_coco_metrics as kcm
from tests.evaluation.detector import draw_scenes

ROOT = Path(__file__).parent.parent


def test_the_first_lines_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "val").mkdir()
    truth = draw_scenes(tmp_path / "val", "../val.json", range(3))
    (tmp_path / "results.json").write_text(
        json.dumps([a | {"score": 1} for a in json.loads(truth.read_text())["annotations"]])
    )
    layers = [keras.layers.AveragePooling2D(160), keras.layers.Dense(5), keras.layers.Reshape([16, 5])]
    with_class_0 = keras.layers.Lambda(
        lambda rows: keras.ops.take(keras.ops.pad(rows, [[0, 0], [0, 0], [0, 1]]), [0, 1, 2, 3, 5, 4], 2)
    )
    model = keras.Sequential([keras.Input([640, 640, 3]), *layers, with_class_0])
    model.compile("sgd", lambda y_true, y_pred: 0 * y_pred[..., 5])
    train = kcm.data.from_coco("val.json", "val")
    exec(
        re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0],
        {"model": model, "train": train},
    )
    assert len(model.history.history["val_AP50"]) == 1
    assert "maxDets=100 ] = 1.000" in capsys.readouterr().out


def test_the_example_prints_the_figure_in_its_comment(capsys):
    _, example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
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
