"""Keeping a `KeyboardInterrupt` from turning into a `RuntimeError` on Python 3.11.

When an op fails while Ctrl-C is pending, the handler runs inside the constructor of TensorFlow's exception. Python 3.11
builds that exception late, in pybind11, which reports the change of type as a `RuntimeError`. Later versions let the
interrupt through, so this module goes when 3.11 does.
"""

import ctypes
import sys
from types import FrameType


def restore_soon() -> None:
    """Call from any thread, before failing the op that the main thread waits for."""
    if sys.version_info < (3, 12):
        ctypes.pythonapi.Py_AddPendingCall(_on_main_thread, None)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _on_main_thread(_: None) -> int:
    """Runs as the error reaches its first `with` block. Raising here would skip that block's clean-up."""
    error = sys.exception()
    if isinstance(error, RuntimeError) and "KeyboardInterrupt" in str(error) and error.__traceback__:
        unwinding = error.__traceback__.tb_frame

        def raise_on_leaving(frame: FrameType, event: str, _: object) -> None:
            if frame is unwinding and event == "return":
                raise KeyboardInterrupt from None  # which also removes this hook

        sys.setprofile(raise_on_leaving)
    return 0
