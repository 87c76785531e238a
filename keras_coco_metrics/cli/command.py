"""What the command does with the options that `keras_coco_metrics_launcher` has read."""

import os
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.cli import destinations
from keras_coco_metrics.cli.console import tell
from keras_coco_metrics.evaluation.comparing import compare
from keras_coco_metrics.evaluation.from_files import evaluate_each
from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.yolo.description import is_description
from keras_coco_metrics.metrics.coco import COCOMetrics
from keras_coco_metrics.reporting import bootstrap, export, text
from keras_coco_metrics.reporting.changes import FEWEST_RESAMPLES
from keras_coco_metrics.reporting.report import Report

CLOSED_PIPE = 141  # what a shell reports for a program that a closed pipe has ended
CLEARLY_WORSE = 3  # 1 is for errors, and 2 for a mistake in the options


def run(arguments: Namespace) -> int:
    """Runs a command and gives its exit status."""
    try:
        commands: dict[str, Callable[[Namespace], int | None]]
        commands = {"evaluate": _evaluate, "compare": _compare, "predict": _predict, "graph": _write_graphs}
        if arguments.command != "graph":
            _check_paths(arguments)
        status = commands[arguments.command](arguments) or 0
        print(end="", flush=True)
    except BrokenPipeError:
        return CLOSED_PIPE
    except (ValueError, OSError, MemoryError, tf.errors.OpError) as error:
        tell(f"keras-coco-metrics: error: {_reason(error)}")
        return 1
    return status


def _evaluate(arguments: Namespace) -> None:
    (_evaluate_files if arguments.model is None else _evaluate_model)(arguments)


def _evaluate_files(arguments: Namespace) -> None:
    # Each argument of `evaluate` has an option of the same name.
    (report,) = evaluate_each(arguments.ground_truth, [arguments.detections], vars(arguments))
    try:
        _save(report, arguments)
    finally:  # a full disk must not cost the figures, nor a closed pipe the files
        _show(report, arguments)


def _evaluate_model(arguments: Namespace) -> None:
    from keras_coco_metrics.cli import models

    report, save_detections = models.evaluate(arguments)
    try:
        _save(report, arguments)
        if arguments.save_detections is not None:
            save_detections(arguments.save_detections)
    finally:
        _show(report, arguments)


def _compare(arguments: Namespace) -> int:
    if arguments.fail_if_worse and arguments.resamples < FEWEST_RESAMPLES:
        raise ValueError(f"--fail-if-worse needs --resamples {FEWEST_RESAMPLES} or more, or there is no verdict.")
    a, b = evaluate_each(arguments.ground_truth, [arguments.results_a, arguments.results_b], vars(arguments))
    comparison = compare(a, b, arguments.resamples, arguments.seed)
    try:
        if arguments.report is not None:
            comparison.save_html(arguments.report, arguments.images)
        if arguments.save_json is not None:
            comparison.save_json(arguments.save_json)
    finally:
        print(export.to_json(comparison.to_dict()).rstrip() if arguments.json else comparison, flush=True)
        for note in comparison.notes:
            tell(f"Note: {note}")
    return CLEARLY_WORSE if arguments.fail_if_worse and comparison.winner == "a" else 0


def _predict(arguments: Namespace) -> None:
    from keras_coco_metrics.cli import models

    if arguments.images is None and not (tf.io.gfile.isdir(arguments.source) or is_description(arguments.source)):
        raise ValueError(f"{arguments.source}: must be a folder of images, a YOLO data.yaml, or labels with --images.")
    models.predict(arguments)


def _write_graphs(arguments: Namespace) -> None:
    from keras_coco_metrics.graphs import write_graphs

    destinations.check_folder("--logdir", arguments.logdir)
    metric = COCOMetrics(range(arguments.classes), "xyxy")
    write_graphs(metric, arguments.logdir, unrolled=arguments.unrolled, profile=arguments.profile)


def _check_paths(arguments: Namespace) -> None:
    """Refuses now what would otherwise fail, or do harm, after a long run."""

    def given(*names: str) -> dict[str, str]:
        paths = {f"--{name.replace('_', '-')}": getattr(arguments, name, None) for name in names}
        return {option: path for option, path in paths.items() if path is not None}

    if arguments.images is not None and not tf.io.gfile.isdir(arguments.images):
        raise ValueError(f"--images {arguments.images}: is not a folder.")
    outputs = given("report", "save_json", "save_csv", "save_image_csv", "save_matches", "save_detections", "output")
    inputs = list(given("ground_truth", "detections", "results_a", "results_b", "split").values())
    if arguments.command == "predict" and (arguments.images is not None or is_description(arguments.source)):
        inputs.append(arguments.source)  # not a folder of images, which may well hold the results too
    if not any(path.lower().endswith((".txt", ".xml")) for path in outputs.values()):
        inputs = [path for path in inputs if not folders.is_folder(path)]  # likewise for labels and predictions
    else:
        inputs += [os.path.dirname(path) or "." for path in inputs if is_description(path)]
    inputs += given("model").values()
    destinations.check_files(outputs, inputs=inputs)
    if getattr(arguments, "resamples", 0):
        bootstrap.check_draws(arguments.resamples, arguments.seed)
    if given("logdir"):
        destinations.check_folder("--logdir", arguments.logdir)


def _save(report: Report, arguments: Namespace) -> None:
    if arguments.report is not None:
        report.save_html(arguments.report, arguments.images, arguments.resamples, arguments.seed)
    if arguments.save_json is not None:
        report.save_json(arguments.save_json, True, arguments.resamples, arguments.seed)
    if arguments.save_csv is not None:
        report.save_csv(arguments.save_csv)
    if arguments.save_image_csv is not None:
        report.save_csv(arguments.save_image_csv, per="image")
    if arguments.save_matches is not None:
        report.save_csv(arguments.save_matches, per="match")
    if arguments.logdir is not None:
        report.write_tensorboard(arguments.logdir, arguments.step)


def _show(report: Report, arguments: Namespace) -> None:
    draws, asked_for = (arguments.resamples, arguments.seed), {}
    analyses: dict[str, tuple[Callable[[], str], Callable[[], Any]]] = {
        "errors": (lambda: text.error_table(report), lambda: export.errors_document(report)),
        "interval": (lambda: text.interval_table(report, *draws), lambda: export.interval_document(report, *draws)),
        "calibration": (lambda: text.calibration_table(report), lambda: report.calibration().to_dict()),
    }
    if not arguments.json:
        classes = [report.class_table(), f" {text.best_f1_line(report)}"] if arguments.per_class else []
        print(report.summary_text(), *classes, sep="\n\n", flush=True)
    try:
        for name, (as_text, as_document) in analyses.items():
            if getattr(arguments, name) and arguments.json:
                asked_for[name] = as_document()
            elif getattr(arguments, name):
                print(f"\n{as_text()}", flush=True)
    finally:  # scores that cannot be calibrated must not cost the rest
        if arguments.json:
            print(export.to_json(report.to_dict() | asked_for), end="", flush=True)
        for note in report.notes:
            tell(f"Note: {note}")


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return " ".join(str(error).splitlines())
