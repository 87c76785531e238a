"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Iterator

import keras


@contextlib.contextmanager
def progress_bar(total: int, unit: str, logged: bool = True) -> Iterator[keras.utils.Progbar]:
    """A moving bar on a terminal or in a notebook, and elsewhere one closing line if the work is to be `logged`."""
    moving = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
    with contextlib.redirect_stdout(sys.stderr):
        try:
            yield keras.utils.Progbar(total, verbose=1 if moving else 2 * logged, unit_name=unit)
        except Exception:
            print(end="\n" if moving else "")  # the message needs a line of its own
            raise
