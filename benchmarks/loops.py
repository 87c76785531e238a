"""Compares three forms of the category loop in `update_state`: python -m benchmarks.loops

Prints a Markdown table and writes a plot. The method is in docs/loops.md.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import loop_cases
from benchmarks.capped import Measurement, run_capped
from benchmarks.loop_cases import FORMS, Figures
from benchmarks.loop_plot import plot

SUBJECTS = {
    "recall": "`COCORecall`",
    "mAP": "`COCOMeanAveragePrecision`",
    "twelve": "Twelve metrics",
    "toy": f"`x = x * i`, {loop_cases.TOY_STEPS} steps",
    "resnet": "ResNet-50, forward pass",
}
COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "classes": ("Classes", "{:,}".format),
    "form": ("Loop", str),
    "nodes": ("Nodes", "{:,}".format),
    "bytes": ("Size (kB)", lambda size: f"{size / 1e3:,.0f}"),
    "trace": ("Trace (s)", "{:.2f}".format),
    "first_call": ("First call (s)", "{:.2f}".format),
    "steady": ("Steady (ms), with quartiles", lambda seconds: "{1:.2f} ({0:.2f} to {2:.2f})".format(*seconds * 1000)),
    "peak": ("Peak (MB)", lambda size: f"{size / 1e6:,.0f}"),
    "outcome": ("Results", str),
}


def main() -> None:
    options = parse_arguments()
    print(table_line(["Case", *(title for title, _ in COLUMNS.values())]))
    print(table_line(["---"] * (len(COLUMNS) + 1)), flush=True)
    rows: list[Figures] = []
    for case, forms in cases(options.subjects, options.classes):
        group = [case | {"form": form} | run_capped(run, options.seconds, options.gigabytes) for form, run in forms]
        for row in group:
            row["outcome"] = outcome(row, group)
            cells = [show(row[key]) if key in row else "" for key, (_, show) in COLUMNS.items()]
            print(table_line([SUBJECTS[row["subject"]], *cells]), flush=True)
        rows += group
    if {"recall", "mAP"} & set(options.subjects):
        plot(rows, options.plot)
    if any(row["outcome"] == "DIFFERENT" for row in rows):
        sys.exit("The forms of the loop gave different results.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), help="what to measure")
    parser.add_argument(
        "--classes", nargs="+", type=int, default=[1, 2, 4, 10, 80, 1000], help="the twelve metrics take the largest"
    )
    parser.add_argument("--seconds", type=float, default=45, help="the time limit for each case")
    parser.add_argument("--gigabytes", type=float, default=6, help="the memory limit for each case")
    parser.add_argument("--plot", type=Path, default=Path("docs/images/loops.png"), help="where to write the plot")
    return parser.parse_args()


def cases(subjects: list[str], class_counts: list[int]) -> Iterator[tuple[Figures, list[tuple[str, Measurement]]]]:
    """Each case, with a measurement for each form of its loop."""
    for subject in subjects:
        if subject == "resnet":
            yield {"subject": subject}, [("", loop_cases.resnet)]
        elif subject == "toy":
            yield {"subject": subject}, [(form, functools.partial(loop_cases.toy_loop, form)) for form in FORMS[:2]]
        else:
            for classes in [max(class_counts)] if subject == "twelve" else sorted(class_counts):
                measure = functools.partial(loop_cases.metric_update, subject, classes)
                yield {"subject": subject, "classes": classes}, [(f, functools.partial(measure, f)) for f in FORMS]


def outcome(row: Figures, group: list[Figures]) -> str:
    """The cap that stopped a measurement, or else whether the other forms gave exactly its results."""
    if "stopped" in row:
        return row["stopped"]
    others = [other["results"] for other in group if other is not row and "results" in other]
    if not others:
        return ""
    return "equal" if all(np.array_equal(row["results"], results) for results in others) else "DIFFERENT"


def table_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
