"""What the command does with the options that `keras_coco_metrics_launcher` has read."""

import inspect
import sys
from argparse import Namespace

import tensorflow as tf

from keras_coco_metrics.cli import destinations
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.evaluation.from_files import evaluate
from keras_coco_metrics.evaluation.scoring import score
from keras_coco_metrics.formats.coco.ground_truth import read_ground_truth
from keras_coco_metrics.formats.coco.results import write_detections
from keras_coco_metrics.formats.selection import select
from keras_coco_metrics.metrics.coco import COCOMetrics
from keras_coco_metrics.reporting import export, text
from keras_coco_metrics.reporting.report import Report

CLOSED_PIPE = 141  # what a shell reports for a program that a closed pipe has ended


def run(arguments: Namespace) -> int:
    """Runs a command and gives its exit status."""
    try:
        if arguments.command == "graph":
            _write_graphs(arguments)
        else:
            _check_paths(arguments)
            (_evaluate_files if arguments.model is None else _evaluate_model)(arguments)
        print(end="", flush=True)
    except BrokenPipeError:
        return CLOSED_PIPE
    except (ValueError, OSError, MemoryError, tf.errors.OpError) as error:
        _tell(f"keras-coco-metrics: error: {_reason(error)}")
        return 1
    return 0


def _evaluate_files(arguments: Namespace) -> None:
    # Each argument of `evaluate` has an option of the same name.
    report = evaluate(**{name: getattr(arguments, name) for name in inspect.signature(evaluate).parameters})
    try:
        _save(report, arguments)
    finally:  # a full disk must not cost the figures, nor a closed pipe the files
        _show(report, arguments)


def _evaluate_model(arguments: Namespace) -> None:
    # Imported here so that scoring files does not wait for the image and network libraries.
    from keras_coco_metrics.cli import models
    from keras_coco_metrics.data.coco_json import from_coco
    from keras_coco_metrics.evaluation import inference

    names = ("iou_thresholds", "recall_thresholds", "area_ranges", "max_detections", "sigmas")
    settings = Settings.build([0], **{name: getattr(arguments, name) for name in names})
    notes: list[str] = []
    truth = read_ground_truth(arguments.ground_truth, notes=notes)
    model = models.load(arguments.model, arguments.image_size, arguments.batch_size, arguments.bounding_box_format)
    chosen = {"image_ids": arguments.image_ids, "category_ids": arguments.category_ids}
    dataset = from_coco(
        truth,
        arguments.images,
        model.image_size,
        model.batch_size,
        model.bounding_box_format,
        "dict",
        arguments.cache,
        apply_exif=arguments.apply_exif,
    ).select(**chosen)

    _tell(
        f"Running {arguments.model} on {len(dataset.image_ids):,} images of {model.image_size[0]} by "
        f"{model.image_size[1]} pixels, reading its boxes as {model.bounding_box_format}."
    )
    found = inference.detect(model.predict, dataset, truth, arguments.ignore_unknown_categories, notes)
    report = score(*select(truth, found, **chosen, class_agnostic=arguments.class_agnostic), settings, notes)
    try:
        _save(report, arguments)
        if arguments.save_detections is not None:
            write_detections(arguments.save_detections, truth, found)
    finally:
        _show(report, arguments)


def _write_graphs(arguments: Namespace) -> None:
    from keras_coco_metrics.graphs import write_graphs

    destinations.check_folder("--logdir", arguments.logdir)
    metric = COCOMetrics(range(arguments.classes), "xyxy")
    write_graphs(metric, arguments.logdir, unrolled=arguments.unrolled, profile=arguments.profile)


def _check_paths(arguments: Namespace) -> None:
    """Refuses now what would otherwise fail, or do harm, after a long run."""

    def given(*names: str) -> dict[str, str]:
        paths = {f"--{name.replace('_', '-')}": getattr(arguments, name) for name in names}
        return {option: path for option, path in paths.items() if path is not None}

    if arguments.images is not None and not tf.io.gfile.isdir(arguments.images):
        raise ValueError(f"--images {arguments.images}: is not a folder.")
    outputs = given("report", "save_json", "save_csv", "save_image_csv", "save_detections")
    destinations.check_files(outputs, inputs=given("ground_truth", "detections", "model").values())
    if arguments.logdir is not None:
        destinations.check_folder("--logdir", arguments.logdir)


def _save(report: Report, arguments: Namespace) -> None:
    if arguments.report is not None:
        report.save_html(arguments.report, arguments.images)
    if arguments.save_json is not None:
        report.save_json(arguments.save_json)
    if arguments.save_csv is not None:
        report.save_csv(arguments.save_csv)
    if arguments.save_image_csv is not None:
        report.save_csv(arguments.save_image_csv, per="image")
    if arguments.logdir is not None:
        report.write_tensorboard(arguments.logdir, arguments.step)


def _show(report: Report, arguments: Namespace) -> None:
    if arguments.json:
        print(export.to_json(report.to_dict()), end="", flush=True)
    elif arguments.per_class:
        print(report.summary_text(), report.class_table(), f" {text.best_f1_line(report)}", sep="\n\n", flush=True)
    else:
        print(report.summary_text(), flush=True)
    for note in report.notes:
        _tell(f"Note: {note}")


def _tell(message: str) -> None:
    print(text.printable(message), file=sys.stderr)


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return " ".join(str(error).splitlines())
