"""Messages for the person at the terminal."""

import sys

from keras_coco_metrics.reporting.text import printable


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
