"""Real replicas and real workers, which talk over the loopback interface."""

import json
import socket

from tests.metrics.helpers import expected, figures_in, run_python
from tests.metrics.test_callers import assert_lags, exact
from tests.reference import assert_figures

PROGRAM = ["-m", "tests.metrics.programs"]


def test_two_devices():
    outcomes = json.loads(*run_python([*PROGRAM, "two_devices"]))
    for prefix in ("", "val_", "val_callback_"):
        assert_figures(figures_in(outcomes["fit"], prefix), expected())
    assert_lags(outcomes["last step"])
    for name in ("large", "wrapped", "scored"):
        assert_figures(figures_in(outcomes[name]), exact())


def test_two_workers():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    environments = [
        {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            "no_grpc_proxy": "127.0.0.1",
        }
        for index in range(2)
    ]
    for outcomes in map(json.loads, run_python(*[[*PROGRAM, "one_of_two_workers"]] * 2, environments=environments)):
        for name in ("recipe", "report", "merged", "strategy.run", "in a function", "one idle worker"):
            assert_figures(outcomes[name], expected())
        assert_figures(outcomes["recall"], expected()["AR100"])
        assert "counted twice" in outcomes["overlap"]
        assert "same settings" in outcomes["settings"]
