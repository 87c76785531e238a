"""Where the work runs, and how much memory it takes. Each program needs a process of its own."""

import json
import sys

import pytest

from tests.metrics.helpers import expected, run_python
from tests.reference import assert_figures

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")


def outcome_of(program):
    return json.loads(*run_python(["-m", "tests.metrics.programs", program]))


def test_matching_runs_on_the_cpu_wherever_the_state_is():
    outcome = outcome_of("state_on_another_device")
    assert outcome["state"] == ["CPU:1"]
    assert "CPU:1" in outcome["devices"].pop("PopulationCount")  # masks are packed where they are
    assert outcome["devices"] == {"Bincount": ["CPU:0"], "Unique": ["CPU:0"], "TopKV2": ["CPU:0"]}
    for name in ("eager", "evaluate", "files"):
        assert_figures(outcome[name], expected()["AP"])


@needs_proc
def test_memory_follows_the_work():
    added = outcome_of("added_memory")  # in MB
    assert added["250,000 classes"] < 600  # the totals alone take 240
    assert added["3,000 masks"] < 50  # 72 for one float64 a pair
    assert added["16 x 8,400 under XLA"] < 600  # 4,500 for one int32 for each two detections of an image
