import json
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.running import command
from tests.formats.scenes import save
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.reporting import tide

SCENE = random_scene(0, images=20)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, results = SCENE.files()
    for name, content in {"gt.json": truth, "good.json": results, "bad.json": results[::9]}.items():
        save(Path(name), content)


def run(words):
    return command(*words.split())


def test_the_analyses_as_text_and_as_json():
    kinds, missed = tide.errors(SCENE, *tide.fates(SCENE))
    expected = Counter(kind for kind, _ in kinds.values()) | {"missed": len(missed)}
    words = "evaluate gt.json good.json --errors --calibration --interval --resamples 30"
    document, lines = json.loads(run(f"{words} --json").out), [line.split() for line in run(words).out.splitlines()]
    assert {name: kind["count"] for name, kind in document["errors"].items()} == expected
    for name, kind in document["errors"].items():
        assert [name, str(expected[name]), f"{kind['ap_gain']:.3f}"] in [line[:3] for line in lines]
    assert_figures(document["interval"]["AP"]["value"], pycocotools_scores(SCENE).summary["AP"])
    assert ["AP", *(f"{value:.3f}" for value in document["interval"]["AP"].values())] in lines
    assert [f"{document['calibration']['ece']:.3f}:"] in [line[-1:] for line in lines]


def test_scores_that_cannot_be_calibrated_cost_nothing_else():
    save(Path("logits.json"), [record | {"score": record["score"] * 9} for record in SCENE.detections])
    status, out, err = run("evaluate gt.json logits.json --calibration --errors --json")
    assert status == 1 and "Calibration needs scores from 0 to 1" in err
    assert {"summary", "errors"} <= set(json.loads(out))


@pytest.mark.parametrize(
    ("words", "status", "verdict"),
    [
        ("good.json bad.json --fail-if-worse", 3, "B is clearly worse"),
        ("good.json bad.json", 0, "B is clearly worse"),
        ("bad.json good.json --fail-if-worse", 0, "B is clearly better"),
        ("good.json good.json --fail-if-worse", 0, "the same"),
    ],
)
def test_compare_fails_only_when_asked_and_b_is_clearly_worse(words, status, verdict):
    outcome = run(f"compare gt.json {words} --resamples 100")
    assert outcome.status == status and verdict in outcome.out.splitlines()[-1]


def test_compare_takes_the_scoring_options_and_saves():
    out = run("compare gt.json good.json bad.json --category-ids 3 --json --save-json c.json --report c.html").out
    document = json.loads(out)
    assert document == json.loads(Path("c.json").read_text())
    assert (document["names"], [row["id"] for row in document["classes"]]) == ({"A": "good.json", "B": "bad.json"}, [3])
    assert_figures(document["summary"]["AP"]["a"], pycocotools_scores(SCENE).precision[:, :, 1, 0, 2].mean())
    assert document["verdict"].replace("'", "&#39;") in Path("c.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("words", ["evaluate gt.json good.json", "compare gt.json good.json bad.json"])
def test_a_folder_without_the_pictures_is_named(words):
    with pytest.warns(UserWarning, match=r"\(--images\) '\.' holds none of the page's pictures"):
        assert run(f"{words} --report r.html --images . --resamples 20").status == 0
