"""This package beside pycocotools, faster-coco-eval, hotcoco and ultrafast-pycocotools, as Markdown tables.

    python -m benchmarks.compare [SECTION ...] [--seed N] [--rounds N]

Each section runs in a process of its own, and stops with an error if any two evaluators disagree.
"""

import argparse
import importlib
import multiprocessing
import os
import sys

SECTIONS = {
    "one_batch": "tensors",
    "streamed": "tensors",
    "in_keras": "tensors",
    "under_xla": "tensors",
    "piles": "hard_scenes",
    "masks": "hard_scenes",
    "other_rules": "other_rules",
    "from_files": "files",
    "command_and_report": "files",
    "analyses_against_hotcoco": "analyses",
    "each_analysis": "analyses",
    "label_folders": "label_files",
    "interfaces": "interfaces",
    "start_up": "limits",
    "memory": "limits",
}


def run_section(section: str, seed: int, rounds: int) -> None:
    getattr(importlib.import_module(f"benchmarks.{SECTIONS[section]}"), section)(seed, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--seed", type=int, default=1, help="of the workloads; tuning used 0")
    parser.add_argument("--rounds", type=int, default=7, help="timed runs behind each median")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for section in arguments.sections or SECTIONS:
        process = multiprocessing.get_context("spawn").Process(
            target=run_section, args=(section, arguments.seed, arguments.rounds)
        )
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The section {section} failed.")


if __name__ == "__main__":
    main()
