"""Runs the command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np

from keras_coco_metrics.cli.command import run
from keras_coco_metrics_launcher import parse


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def assert_summary(self, expected):
        assert self.status == 0, self.err
        np.testing.assert_allclose(list(json.loads(self.out)["summary"].values()), expected, rtol=0, atol=1e-12)

    def assert_refused(self, cause, status=1):
        """Nothing is printed but one closing message that names the cause."""
        assert (self.status, self.out) == (status, "")
        assert self.err.count(": error: ") == 1 and "Traceback" not in self.err
        assert cause in self.err.splitlines()[-1]


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = run(parse([str(word) for word in words]))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())
