"""The command's work with a saved model. It is loaded only then, so that scoring files need not wait for it."""

import dataclasses
import functools
import importlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.cli.console import tell
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.data.label_folders import with_images_in
from keras_coco_metrics.evaluation import saved_models
from keras_coco_metrics.evaluation.from_models import run_model
from keras_coco_metrics.evaluation.inference import Conventions
from keras_coco_metrics.evaluation.scoring import SETTINGS, score_selection, settings_for, with_inputs
from keras_coco_metrics.formats import folders, ids
from keras_coco_metrics.formats.coco.output import write_detections
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.formats.readers import read_ground_truth
from keras_coco_metrics.reporting.report import Report


def evaluate(arguments: Namespace) -> tuple[Report, Callable[[str], None]]:
    """The report, and a function that saves the detections behind it."""
    notes: list[str] = []
    truth = _read(arguments.ground_truth, arguments, arguments.iou_type, notes=notes)
    settings = settings_for(truth, **{name: getattr(arguments, name) for name in SETTINGS})
    chosen = {"image_ids": arguments.image_ids, "category_ids": arguments.category_ids}

    def load(**options: Any) -> DetectionDataset:
        whole = data.from_coco(truth, arguments.images, **options)
        whole.select(**chosen)  # which refuses unknown ids now
        return whole.select(arguments.image_ids)  # the model's labels number all categories

    dataset, found = _run(arguments, load, settings, notes)
    found = dataclasses.replace(found, image=ids.positions(dataset.image_ids, truth.images.ids)[found.image])
    report = score_selection(truth, found, settings, notes, **chosen, class_agnostic=arguments.class_agnostic)
    inputs = {"Ground truth": arguments.ground_truth, "Model": arguments.model}
    report = with_inputs(report, inputs, apply_exif=dataset.apply_exif)
    return report, lambda path: write_detections(path, truth, found)


def predict(arguments: Namespace) -> None:
    settings, notes = Settings.build([0], arguments.iou_type, sigmas=arguments.sigmas), list[str]()
    load = functools.partial(data.from_images, arguments.source)
    if arguments.images is not None or not tf.io.gfile.isdir(arguments.source):
        truth = _read(arguments.source, arguments, "bbox", for_scoring=False)
        load = functools.partial(data.from_coco, truth, arguments.images)
    dataset, found = _run(arguments, load, settings, notes)
    write_detections(arguments.output, dataset.ground_truth, found, dataset.original_size)
    for note in notes:
        tell(f"Note: {note}")
    tell(f"Wrote {len(found.score):,} detections to {arguments.output}.")


def _read(source: str, arguments: Namespace, iou_type: str, **options: Any) -> GroundTruth:
    truth = read_ground_truth(source, iou_type, split=arguments.split, class_names=arguments.class_names, **options)
    return with_images_in(arguments.images, truth) if folders.is_folder(source) else truth


def _run(
    arguments: Namespace, load: Callable[..., DetectionDataset], settings: Settings, notes: list[str]
) -> tuple[DetectionDataset, DetectionColumns]:
    for module in arguments.imports or []:
        _imported("--import", module)
    decode = None if arguments.decode is None else _function(arguments.decode)
    stated_format = arguments.bounding_box_format or settings.geometry.only_box_format
    model = saved_models.load(arguments.model, arguments.image_size, arguments.batch_size, stated_format, decode)
    dataset = load(
        image_size=model.image_size,
        batch_size=model.batch_size,
        label_format="dict",
        cache=arguments.cache,
        apply_exif=arguments.apply_exif,
    )
    tell(
        f"Running {arguments.model} on {len(dataset.image_ids):,} images of {model.image_size[0]} by "
        f"{model.image_size[1]} pixels, reading its boxes as {model.bounding_box_format}."
    )
    box_format = model.bounding_box_format if model.is_format_stated else None
    conventions = Conventions(box_format, arguments.class_numbering, arguments.ignore_unknown_categories)
    return dataset, run_model(model.predict, dataset, None, settings, conventions, notes)


def _imported(option: str, name: str) -> Any:
    """A module that Python can import from the working directory, or a `.py` file."""
    is_file = name.endswith(".py")
    sys.path.insert(0, os.path.dirname(os.path.abspath(name)) if is_file else os.getcwd())
    try:
        return importlib.import_module(Path(name).stem if is_file else name)
    except Exception as error:  # the user's code can fail in any way
        raise ValueError(f"{option} {name}: cannot be imported. {type(error).__name__}: {error}") from None


def _function(name: str) -> Callable[[Any], Any]:
    module, _, attribute = name.rpartition(":")
    function = getattr(_imported("--decode", module), attribute, None) if module else None
    if not callable(function):
        raise ValueError(f"--decode must be MODULE:FUNCTION, for a function that the module has. Received: {name}")
    return function
