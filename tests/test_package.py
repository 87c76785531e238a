"""The shipped sample, and the package as a wheel installs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_coco_metrics.sample.generate import generate
from tests.cli.running import Outcome
from tests.formats.scenes import reference_summary

ROOT = Path(__file__).parents[1]


def test_the_shipped_sample_is_what_its_generator_makes():
    assert {path.name: path.read_text() for path in (ROOT / "keras_coco_metrics/sample").glob("*.json")} == generate()


def contents(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


def test_an_installed_wheel_scores_the_sample(tmp_path):
    pytest.importorskip("setuptools", minversion="77")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "keras_coco_metrics", source / "keras_coco_metrics")
    for name in ("keras_coco_metrics_launcher.py", "pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index", "--no-cache-dir"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "install", *offline, "--target", site, *tmp_path.glob("*.whl")], check=True)
    # An editable install of the checkout would stand in for anything missing, so the run alone would not tell.
    assert contents(site / "keras_coco_metrics") == contents(source / "keras_coco_metrics")
    assert (site / "keras_coco_metrics_launcher.py").is_file()

    files = [site / "keras_coco_metrics/sample" / name for name in ("ground_truth.json", "detections.json")]
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [site / "bin/keras-coco-metrics", "evaluate", *files, "--json", "--report", "report.html"],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    expected = reference_summary(*(json.loads(path.read_bytes()) for path in files))
    Outcome(done.returncode, done.stdout, done.stderr).assert_summary(expected)
    assert done.stderr == "" and "bicycle" in (tmp_path / "report.html").read_text(encoding="utf-8")
