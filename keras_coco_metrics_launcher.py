"""Reads the command line and sets up the process for `keras_coco_metrics.cli`.

It lies outside the package because importing any part of that imports TensorFlow, which `--help` should not wait for
and whose logging has to be set beforehand.
"""

import argparse
import contextlib
import faulthandler
import gc
import importlib.util
import io
import os
import re
import runpy
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

PROGRAM = "keras-coco-metrics"
_MODEL_OPTIONS = (
    "bounding_box_format",
    "image_size",
    "batch_size",
    "cache",
    "apply_exif",
    "save_detections",
    "imports",
    "decode",
    "class_numbering",
)
_GROUND_TRUTH = "a COCO or LVIS annotation file, a YOLO data.yaml, or a folder of VOC's or DOTA's labels"
_RESULTS = "a COCO results file, or a folder of YOLO's, VOC's or DOTA's results"
_CHATTER = re.compile(rb"^(WARNING: All log messages before absl|[IW]\d{4} ).*\n", re.MULTILINE)


def main() -> NoReturn:
    """Runs the command as the whole process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then works at once, even inside a TensorFlow op
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    arguments = parse(sys.argv[1:])

    os.environ["KERAS_BACKEND"] = "tensorflow"
    log_level = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # failures still arrive, as exceptions
    if arguments.command == "compare" or (arguments.command == "evaluate" and arguments.model is None):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # TensorFlow would take the memory of a GPU that may be training

    # The imports make many lasting objects, which the collector would search again and again, and once more at exit.
    gc.disable()
    with contextlib.nullcontext() if log_level == "0" else _without_chatter():
        from keras_coco_metrics.cli import command
    gc.freeze()
    gc.enable()
    status = command.run(arguments)
    # Everything has been flushed. Output that a closed pipe refused must not be tried again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)


@contextlib.contextmanager
def _without_chatter() -> Iterator[None]:
    """Filters standard error, where TensorFlow's libraries log while they load, before they heed the log level."""
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as screen:
        os.dup2(held.fileno(), 2)
        faulthandler.enable(screen)  # a crash skips `finally`, and must not pass in silence
        try:
            yield
        finally:
            faulthandler.disable()
            os.dup2(screen.fileno(), 2)
            held.seek(0)
            screen.write(_CHATTER.sub(b"", held.read()))


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The options by name. Exits after `--help`, `--version` or a mistake."""
    parser = _Parser(prog=PROGRAM, description="Exact, fast COCO metrics.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    evaluate = commands.add_parser(
        "evaluate",
        prog=f"{PROGRAM} evaluate",
        help="score a results file or a model",
        usage="%(prog)s GROUND_TRUTH DETECTIONS [options]\n"
        "       %(prog)s GROUND_TRUTH --model MODEL --images DIR [options]",
        description="Scores results, or a model, against ground truth in COCO's, YOLO's, Pascal VOC's or DOTA's format."
        " Separate list items with commas.",
    )
    evaluate.add_argument("ground_truth", metavar="GROUND_TRUTH", help=_GROUND_TRUTH)
    # With nargs="?", argparse would refuse an option between the two files.
    evaluate.add_argument("detections", metavar="DETECTIONS", help=_RESULTS).required = False
    _add_label_options(evaluate.add_argument_group("YOLO, VOC and DOTA labels").add_argument)
    _add_scoring_options(evaluate.add_argument_group("scoring").add_argument)
    _add_output_options(evaluate.add_argument_group("output").add_argument)
    add_for_model = evaluate.add_argument_group("running a model").add_argument
    _add_model_options(add_for_model, required=False)
    add_for_model("--save-detections", metavar="OUT.json", help="write the model's detections as a COCO results file")
    compare = commands.add_parser(
        "compare",
        help="tell whether one detector's results are really better than another's",
        usage="%(prog)s GROUND_TRUTH RESULTS_A RESULTS_B [options]",
        description="Scores two sets of results on the same resamples of the images, and gives each figure's "
        "difference, B less A, with a 95% interval.",
    )
    _add_compare_options(compare.add_argument)
    _add_label_options(compare.add_argument_group("YOLO, VOC and DOTA labels").add_argument)
    _add_scoring_options(compare.add_argument_group("scoring").add_argument)
    _add_predict_options(commands.add_parser("predict", help="write a model's detections as COCO results").add_argument)
    _add_graph_options(commands.add_parser("graph", help="write the metric's graphs for TensorBoard").add_argument)

    arguments = parser.parse_args(words)
    if arguments.command == "evaluate" and (mistake := _mistake(arguments)):
        evaluate.error(mistake)
    if arguments.command == "compare" and arguments.images is not None and arguments.report is None:
        compare.error("--images needs --report")
    return arguments


def _add_label_options(add: Callable[..., Any]) -> None:
    add(
        "--split", metavar="NAME", help="of a data.yaml (default: val); for a folder, a list of images, by name or path"
    )
    add(
        "--class-names",
        type=_items,
        metavar="NAME,...",
        help="for a folder, the classes in the model's order; their ids count from 1 (default: sorted)",
    )


def _add_scoring_options(add: Callable[..., Any]) -> None:
    add("--iou-type", choices=_iou_types(), default="bbox", help="what to compare (default: bbox)")
    add("--rules", help="coco, lvis, lvis_fixed, voc or voc07 (default: lvis for an LVIS file, otherwise coco)")
    add(
        "--max-detections",
        type=_caps,
        metavar="N,...",
        help="the caps (COCO's default: 1,10,100 for each image and class); one number replaces the largest",
    )
    add("--ignore-unknown-images", action="store_true", help="leave out results on images that the ground truth lacks")
    add("--ignore-unknown-categories", action="store_true", help="likewise for categories")
    add("--class-offset", type=int, default=0, metavar="N", help="add this to each result's class first, such as -1")
    add("--contiguous-classes", action="store_true", help="the results number the categories from 0, in id order")
    add("--image-ids", type=_items, metavar="ID,...", help="score only these images")
    add("--category-ids", type=_items, metavar="ID,...", help="score only these categories")
    add("--class-agnostic", action="store_true", help="pool all categories into one")
    add("--iou-thresholds", type=_numbers, metavar="X,...", help="(default: 0.5 to 0.95 in steps of 0.05)")
    add("--recall-thresholds", type=_numbers, metavar="X,...", help="(default: 0 to 1 in steps of 0.01)")
    add(
        "--area-ranges",
        type=_area_ranges,
        metavar="NAME=LOW:HIGH,...",
        help="in square pixels, in place of small, medium and large",
    )
    add("--sigmas", type=_numbers, metavar="X,...", help="the tolerance of each keypoint (default: COCO's 17)")


def _add_output_options(add: Callable[..., Any]) -> None:
    add("--json", action="store_true", help="print the summary, the classes and any notes as one JSON object")
    add("--per-class", action="store_true", help="also print a table of the classes, and the best F1")
    add("--errors", action="store_true", help="also print the six kinds of error, and the AP50 that each one costs")
    add("--calibration", action="store_true", help="also print how well the scores match precision")
    add("--interval", action="store_true", help="also print a 95%% interval for each figure")
    _add_draw_options(add, "; 0 leaves them out of --report and --save-json", least=0)
    add("--report", metavar="OUT.html", help="write one self-contained page; with --images, it has pictures")
    add("--save-json", metavar="OUT.json", help="write the figures and all analyses")
    add("--save-csv", metavar="OUT.csv", help="write a row for each class")
    add("--save-image-csv", metavar="OUT.csv", help="write a row for each image")
    add("--save-matches", metavar="OUT.csv", help="write a row for each detection and each missed object")
    add("--logdir", metavar="DIR", help="log the figures and curves for TensorBoard")
    add("--step", type=_whole_number(0), default=0, metavar="N", help="the step to log them at (default: 0)")


def _add_compare_options(add: Callable[..., Any]) -> None:
    add("ground_truth", metavar="GROUND_TRUTH", help=_GROUND_TRUTH)
    add("results_a", metavar="RESULTS_A", help=f"those to beat: {_RESULTS}")
    add("results_b", metavar="RESULTS_B", help="the new ones")
    add("--fail-if-worse", action="store_true", help="exit with status 3 if B is clearly worse than A")
    _add_draw_options(add, "", least=1)
    add("--json", action="store_true", help="print the comparison as one JSON object")
    add("--save-json", metavar="OUT.json", help="write that object")
    add("--report", metavar="OUT.html", help="write one self-contained page")
    add("--images", metavar="DIR", help="for the page's pictures, the folder that each file_name starts from")


def _add_draw_options(add: Callable[..., Any], remark: str, least: int) -> None:
    meaning = f"of the images, for the intervals (default: 1000){remark}"
    add("--resamples", type=_whole_number(least), default=1000, metavar="N", help=meaning)
    add("--seed", type=_whole_number(0), default=0, metavar="N", help="of the resamples (default: 0)")


def _add_predict_options(add: Callable[..., Any]) -> None:
    add(
        "source",
        metavar="IMAGES_OR_GROUND_TRUTH",
        help="a folder of images, a YOLO data.yaml, or other labels with --images",
    )
    add("--output", required=True, metavar="OUT.json", help="the results file to write")
    add("--iou-type", choices=_iou_types(), default="bbox", help="what the model predicts (default: bbox)")
    add("--sigmas", type=_numbers, metavar="X,...", help="one for each keypoint, unless there are COCO's 17")
    add("--ignore-unknown-categories", action="store_true", help="leave out labels that are no category's")
    _add_label_options(add)
    _add_model_options(add, required=True)


def _add_model_options(add: Callable[..., Any], required: bool) -> None:
    add("--model", required=required, help="a .keras file or a SavedModel folder")
    add(
        "--import",
        dest="imports",
        action="append",
        metavar="MODULE",
        help="a module or .py file that registers the model's own layers; may be repeated",
    )
    add("--decode", metavar="MODULE:FUNCTION", help="turns the model's raw output into detections")
    add(
        "--class-numbering",
        metavar="HOW",
        help="of the model's labels: from_0, from_1 or category_ids "
        "(default: from_0; category_ids for the Object Detection API)",
    )
    add("--images", metavar="DIR", help="the folder that each file_name starts from")
    add("--cache", metavar="DIR", help="keep the decoded images here for later runs")
    add(
        "--bounding-box-format",
        metavar="FORMAT",
        help="of the model's boxes, as Keras names them (default: the model's own, or xyxy)",
    )
    add("--image-size", type=_size, metavar="HEIGHT,WIDTH", help="(default: the model's own, or 640,640)")
    add("--batch-size", type=_whole_number(1), metavar="N", help="(default: the model's own, or 16)")
    add(
        "--apply-exif",
        action=argparse.BooleanOptionalAction,
        help="turn photos as their EXIF tag says (default: the annotated size decides)",
    )


def _add_graph_options(add: Callable[..., Any]) -> None:
    add("--logdir", required=True, metavar="DIR", help="the folder to write to")
    add("--classes", type=_whole_number(1), default=3, metavar="N", help="the number of classes (default: 3)")
    add("--unrolled", action="store_true", help="unroll the loop over the classes, as Python's range() would")
    add("--profile", action="store_true", help="also record where a step's time goes")


def _mistake(arguments: argparse.Namespace) -> str | None:
    """What is wrong with a combination of `evaluate`'s options, if anything."""
    if (arguments.detections is None) == (arguments.model is None):
        return "give either DETECTIONS, or --model with --images"
    if arguments.interval and not arguments.resamples:
        return "--interval needs --resamples above 0"
    if arguments.model is not None:
        if arguments.images is None and not arguments.ground_truth.lower().endswith((".yaml", ".yml")):
            return "--model needs --images"
        if arguments.class_offset:
            return "--class-offset is for results; for a model, use --class-numbering"
        return None
    for name in _MODEL_OPTIONS:
        if getattr(arguments, name) is not None:
            return f"--{name.replace('_', '-').replace('imports', 'import')} needs --model"
    if arguments.images is not None and arguments.report is None:
        return "--images needs --model or --report"
    return None


def _iou_types() -> Sequence[str]:
    """Runs the one file that lists them, since importing it would import the package."""
    package = importlib.util.find_spec("keras_coco_metrics")
    assert package is not None and package.origin is not None
    return runpy.run_path(os.path.join(os.path.dirname(package.origin), "core", "geometries", "names.py"))["IOU_TYPES"]


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in _items(text)]
    except ValueError:
        raise _refusal("numbers with commas between them", text) from None


def _whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) < 2**31):
            raise _refusal(f"a whole number from {least} up, below 2**31", text)
        return int(text)

    return convert


def _caps(text: str) -> int | list[int]:
    caps = [_whole_number(1)(item) for item in _items(text)]
    return caps[0] if len(caps) == 1 else caps


def _size(text: str) -> tuple[int, int]:
    sides = _items(text)
    if len(sides) not in (1, 2) or not all(side.isdecimal() for side in sides):
        raise _refusal("HEIGHT,WIDTH, or one number for both", text)
    return int(sides[0]), int(sides[-1])


def _area_ranges(text: str) -> dict[str, tuple[float, float]]:
    ranges = {}
    for item in text.split(","):
        try:
            name, bounds = item.split("=")
            low, high = bounds.split(":")
            ranges[name.strip()] = (float(low), float(high))
        except ValueError:
            raise _refusal("ranges such as tiny=0:256,rest=256:inf", text) from None
    return ranges


def _refusal(allowed: str, text: str) -> Exception:
    return argparse.ArgumentTypeError(f"must be {allowed}. Received: {text!r}")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # a new option must not break a script's abbreviation

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


class _Version(argparse.Action):
    """Unlike argparse's own action, looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        parser.exit()
