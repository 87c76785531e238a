"""The command on files."""

import csv
import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.cocoeval import COCOeval
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keras_coco_metrics import sample
from keras_coco_metrics.cli import command as cli
from tests.cli.running import command
from tests.formats.scenes import FAR, B, annotation, document, load_reference, reference_summary, result, save

SAMPLE = [Path(sample.__file__).with_name(name) for name in ("ground_truth.json", "detections.json")]
TRUTH, RESULTS = (json.loads(path.read_bytes()) for path in SAMPLE)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """One object, found, in the working directory."""
    monkeypatch.chdir(tmp_path)
    truth = document(annotation())
    truth["images"][0]["file_name"] = "1.png"
    Image.new("RGB", (320, 240)).save("1.png")
    return save(Path("gt.json"), truth), save(Path("dt.json"), [result()])


def test_plain_output_is_that_of_pycocotools(capsys):
    reference = COCOeval(*load_reference(TRUTH, RESULTS), "bbox")
    reference.evaluate()
    reference.accumulate()
    capsys.readouterr()
    reference.summarize()
    expected = capsys.readouterr().out
    assert command("evaluate", *SAMPLE) == (0, expected, "")
    longer = command("evaluate", SAMPLE[0], "--per-class", SAMPLE[1]).out
    assert longer.startswith(expected) and all(category["name"] in longer for category in TRUTH["categories"])


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("", {}),
        ("--image-ids 3,4,5,9,20 --category-ids 1,3", {"imgIds": [3, 4, 5, 9, 20], "catIds": [1, 3]}),
        ("--class-agnostic", {"useCats": 0}),
        ("--max-detections 2,3,100", {"maxDets": [2, 3, 100]}),
        ("--recall-thresholds 0,0.5,1", {"recThrs": [0, 0.5, 1]}),
        ("--area-ranges a=0:500,b=500:2e3,c=2e3:inf", {"areaRng": [[0, 1e10], [0, 500], [500, 2e3], [2e3, 1e10]]}),
    ],
)
def test_options_match_pycocotools(options, parameters):
    expected = reference_summary(TRUTH, RESULTS, **parameters)
    command("evaluate", *SAMPLE, "--json", *options.split()).assert_summary(expected)


@pytest.mark.parametrize(
    ("results", "option", "key", "value"),
    [
        ([result(), result(image_id=9)], "--ignore-unknown-images", "AP", 1),
        ([result(), result(category_id=9)], "--ignore-unknown-categories", "AP", 1),
        ([result(category_id=0)], "--contiguous-classes", "AP", 1),
        ([result([0, 0, 10, 4])], "--iou-thresholds=0.3,0.5", "AP", 0.5),
        ([result(FAR)] * 150 + [result(score=0.1)], "--max-detections=300", "AR300", 1),
    ],
)
def test_options_with_known_effects(files, results, option, key, value):
    outcome = command("evaluate", files[0], save(files[1], results), "--json", option)
    assert json.loads(outcome.out)["summary"][key] == pytest.approx(value)


def test_sigmas(files):
    truth = save(files[0], document(annotation(keypoints=[5, 5, 2])))
    results = save(files[1], [result(keypoints=[8, 9, 1])])
    outcome = command("evaluate", truth, results, "--json", "--iou-type", "keypoints", "--sigmas", "0.25")
    # OKS is exp(-25 / (2 * 100 * 0.5**2)) = 0.607, which passes three of the ten thresholds.
    assert json.loads(outcome.out)["summary"]["AP"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    "name", ["coco14-fakebbox", "coco14-fakesegm", "coco17-4-keypoints", "podm-sample", "roboflow-medwaste"]
)
def test_public_samples(shared_data, name):
    folder = shared_data / name
    expectations = json.loads((folder / "expected.json").read_bytes())
    iou_types = expectations.keys() & {"bbox", "segm", "keypoints"}
    assert iou_types
    for iou_type in iou_types:
        outcome = command("evaluate", folder / "gt.json", folder / "dt.json", "--json", "--iou-type", iou_type)
        outcome.assert_summary(expectations[iou_type])


def test_notes_go_to_standard_error(files):
    outcome = command("evaluate", save(files[0], document(annotation(id=0), annotation(B))), files[1])
    assert len(outcome.out.splitlines()) == 12
    assert outcome.err.startswith("Note: ") and "the id is 0" in outcome.err


def test_every_export(files):
    save(files[1], [result(), result(FAR)])  # only an image with a mistake is pictured
    options = "--report new/r.html --images . --save-json r.json --save-csv c.csv --save-image-csv i.csv"
    options += " --save-matches m.csv"
    for _ in range(2):  # a second run replaces the files of the first
        assert command("evaluate", *files, *options.split(), "--logdir", "logs", "--step", 7).status == 0
    assert "data:image/jpeg" in Path("new/r.html").read_text(encoding="utf-8")
    assert json.loads(Path("r.json").read_bytes())["counts"]["true_positives"] == 1
    assert [row["name"] for row in csv.DictReader(Path("c.csv").read_text().splitlines())] == ["class 1"]
    assert [row["image_id"] for row in csv.DictReader(Path("i.csv").read_text().splitlines())] == ["1"]
    assert [row["error"] for row in csv.DictReader(Path("m.csv").read_text().splitlines())] == ["", "background"]
    assert {(event.step, event.value) for event in EventAccumulator("logs").Reload().Scalars("coco/AP")} == {(7, 1)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--report gt.json", "would overwrite the input gt.json"),
        ("--save-json folder/../dt.json", "would overwrite the input dt.json"),
        ("--save-csv symbolic", "would overwrite the input gt.json"),
        ("--save-csv hard", "would overwrite the input dt.json"),
        ("--report 1.png --images .", "would overwrite an image"),
        ("--save-json out --save-csv ./out", "would overwrite the file of --save-json"),
        ("--save-matches dt.json", "would overwrite the input dt.json"),
        ("--interval --resamples 999999", "from 1 to 100,000"),
        ("--report folder", "not a folder"),
        ("--report gt.json/report.html", "cannot be written"),
        ("--logdir gt.json", "cannot be written"),
        ("--report ram://report.html", "must be a local file"),
        ("--report out --images nowhere", "--images nowhere: is not a folder"),
    ],
)
def test_bad_paths_are_refused_before_the_work(files, monkeypatch, options, cause):
    os.mkdir("folder")
    os.symlink("gt.json", "symbolic")
    os.link("dt.json", "hard")
    monkeypatch.setattr(cli, "evaluate_each", lambda *_: pytest.fail("the work has started"))
    command("evaluate", *files, *options.split()).assert_refused(cause)


def test_a_failed_save_still_shows_the_figures(files, monkeypatch):
    def full_disk(report, path, *_):
        raise OSError(28, "No space left on device", path)

    monkeypatch.setattr(cli.Report, "save_json", full_disk)
    status, out, err = command("evaluate", *files, "--save-json", "out.json")
    assert (status, len(out.splitlines())) == (1, 12)
    assert err == "keras-coco-metrics: error: out.json: No space left on device\n"


@pytest.mark.parametrize(
    ("words", "cause", "status"),
    [
        ("evaluate gt.json absent.json", "absent.json: No such file", 1),
        ("evaluate gt.json .", "holds no .txt file", 1),
        ("evaluate dt.json gt.json", "swapped", 1),
        ("evaluate gt.json 1.png", "1.png", 1),
        ("evaluate gt.json dt.json --iou-thresholds 50", "from 0 to 1", 1),
        ("evaluate gt.json dt.json --image-ids 8", "the ground truth lacks", 1),
        ("graph --logdir logs --classes 100000 --unrolled", "nroll", 1),
        ("", "required", 2),
        ("evaluate gt.json", "give either", 2),
        ("evaluate gt.json dt.json --model m.keras --images .", "give either", 2),
        ("evaluate gt.json --model m.keras", "--model needs --images", 2),
        ("evaluate gt.json --model m.keras --images . --iou-type segm", "has no `segmentation`", 1),
        ("evaluate gt.json dt.json --cache cache", "--cache needs --model", 2),
        ("evaluate gt.json dt.json --images .", "needs --model or --report", 2),
        ("evaluate gt.json dt.json --max-detections 0", "whole number", 2),
        ("evaluate gt.json dt.json --sigmas a,b", "must be numbers", 2),
        ("evaluate gt.json dt.json --area-ranges 0:10", "tiny=0:256", 2),
        ("evaluate gt.json dt.json --interval --resamples 0", "needs --resamples above 0", 2),
        ("compare gt.json dt.json dt.json --fail-if-worse --resamples 10", "--resamples 20 or more", 1),
        ("compare gt.json dt.json", "RESULTS_B", 2),
        ("compare gt.json dt.json dt.json --images .", "needs --report", 2),
        ("compare gt.json dt.json absent.json", "absent.json: No such file", 1),
        ("compare gt.json gt.json dt.json --save-json dt.json", "would overwrite the input dt.json", 1),
        ("graph --logdir logs --classes 0", "whole number", 2),
    ],
)
def test_mistakes_get_one_message(files, words, cause, status):
    command(*words.split()).assert_refused(cause, status)


def test_graph(tmp_path):
    outcome = command("graph", "--logdir", tmp_path, "--classes", 2)
    assert outcome.status == 0 and "tensorboard --logdir" in outcome.out
    runs = {path.parent for path in tmp_path.rglob("*tfevents*")}
    assert runs and all(EventAccumulator(str(run)).Reload().Graph().node for run in runs)


def launch(*words, python=("-c", "from keras_coco_metrics_launcher import main; main()"), **options):
    # With oneDNN on, TensorFlow logs a line whatever the log level.
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", "KERAS_BACKEND": "jax", **options.pop("env", {})}
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    environment.pop("PYTHONUNBUFFERED", None)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": Path(__file__).parents[2], **options}
    return subprocess.Popen([sys.executable, *python, *map(str, words)], env=environment, text=True, **options)


def test_help_needs_no_tensorflow_and_a_broken_one_is_reported(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os\nos.write(2, b'bad driver\\n')\nraise ImportError('broken')")
    broken = {"PYTHONPATH": str(tmp_path)}
    for words, expected in [
        ("--help", "graph"),
        ("evaluate --help", "--max-detections"),
        ("--version", version("keras-coco-metrics")),
        ("evaluate", "error: the following arguments are required"),
    ]:
        shown = "".join(launch(*words.split(), env=broken).communicate())
        assert expected in shown and "broken" not in shown
    _, err = launch("evaluate", *SAMPLE, env=broken).communicate()
    assert "bad driver" in err and "ImportError: broken" in err


def test_a_closed_pipe_is_quiet_and_the_files_are_saved(tmp_path):
    with launch("evaluate", *SAMPLE, "--save-csv", tmp_path / "classes.csv") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
    assert "bicycle" in (tmp_path / "classes.csv").read_text()


def test_ctrl_c_under_python_m(tmp_path):
    os.mkfifo(tmp_path / "slow.json")
    words = ("evaluate", tmp_path / "slow.json", SAMPLE[1])
    process = launch(
        *words,
        python=("-m", "keras_coco_metrics"),
        env={"KERAS_BACKEND": "tensorflow"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    with open(tmp_path / "slow.json", "wb"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert process.returncode == -signal.SIGINT and "Traceback" not in err
