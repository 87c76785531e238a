"""`kcm.evaluate_model` and `kcm.predict`: from a model to a report, or to COCO results."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import keras

from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.evaluation.callback import COCOEvaluationCallback
from keras_coco_metrics.evaluation.gathering import own_dataset
from keras_coco_metrics.evaluation.inference import Conventions, detect
from keras_coco_metrics.evaluation.predictor import predicted_format, prediction_function
from keras_coco_metrics.evaluation.scoring import score, settings_for, with_inputs
from keras_coco_metrics.formats.coco.output import as_results
from keras_coco_metrics.formats.columns import DetectionColumns
from keras_coco_metrics.metrics.decoding import Decode, Decoder
from keras_coco_metrics.reporting.report import Report

if TYPE_CHECKING:
    from keras_coco_metrics.data.dataset import DetectionDataset


def evaluate_model(
    model: keras.Model | Callable[[Any], Any],
    dataset: Any,
    decode: Decode | None = None,
    *,
    iou_type: str = "bbox",
    rules: str | None = None,
    bounding_box_format: str | None = None,
    class_numbering: str | None = None,
    ignore_unknown_categories: bool = False,
    class_ids: Iterable[int] | None = None,
    max_detections: int | Iterable[int] | None = None,
    iou_thresholds: Iterable[float] | None = None,
    recall_thresholds: Iterable[float] | None = None,
    area_ranges: Mapping[str, Iterable[float]] | None = None,
    sigmas: Iterable[float] | None = None,
) -> Report:
    """Runs a model over a dataset and scores it.

    On a dataset from `kcm.data.from_coco`, the report is that of `kcm.evaluate` on what `kcm.predict` gives. Any other
    data, a transformed dataset included, is scored against its `y_true`, as `COCOEvaluationCallback` does.

    Args:
        model: A Keras model on any backend, or a function of a batch of images.
        dataset: From `kcm.data`, or batches as the callback takes them.
        decode: Turns what the model predicts for a batch into `y_pred`.
        iou_type: `"bbox"`, or `"segm"`, `"keypoints"` or `"rotated"` for a dataset that is built with those shapes.
        bounding_box_format: Of the model's boxes. By default the model's own, or else the dataset's.
        class_numbering: `"from_0"` or `"from_1"` if the model's labels count the categories in sorted id order, or
            `"category_ids"`. By default from 0, but category ids for the Object Detection API's outputs.
        ignore_unknown_categories: Leave out detections with other labels, instead of raising an error.
        class_ids: The labels in `y_true`, for data that is not from `kcm.data`.

    The other arguments are those of `kcm.evaluate`.
    """
    scoring: dict[str, Any] = {
        "iou_type": iou_type,
        "iou_thresholds": iou_thresholds,
        "recall_thresholds": recall_thresholds,
        "area_ranges": area_ranges,
        "max_detections": max_detections,
        "sigmas": sigmas,
    }
    own = own_dataset(dataset)
    if own is None or not own.is_as_annotated or class_ids is not None:
        if class_numbering not in (None, "from_0") or (
            own and bounding_box_format not in (None, own.bounding_box_format)
        ):
            raise ValueError(
                "This data is scored against its `y_true`, so the model's labels and box format must be the same as "
                "there. Convert them in `decode`, in place of `class_numbering` and `bounding_box_format`."
            )
        scoring |= {"ignore_other_classes": ignore_unknown_categories, "confusion": True, "decode": decode}
        callback = COCOEvaluationCallback(dataset, class_ids, bounding_box_format, rules=rules, **scoring)
        callback.set_model(model)
        callback.evaluate()
        return callback.report()

    settings, notes = settings_for(own.ground_truth, rules, **scoring), list[str]()
    _check_scorable(own, settings)
    conventions = Conventions(bounding_box_format, class_numbering, ignore_unknown_categories)
    found = run_model(model, own, decode, settings, conventions, notes)
    report = score(own.ground_truth, found, settings, notes)
    return with_inputs(report, {"Model": model}, image_dir=own.image_dir, apply_exif=own.apply_exif)


def predict(
    model: keras.Model | Callable[[Any], Any],
    dataset: "DetectionDataset",
    decode: Decode | None = None,
    *,
    iou_type: str = "bbox",
    bounding_box_format: str | None = None,
    class_numbering: str | None = None,
    ignore_unknown_categories: bool = False,
    sigmas: Iterable[float] | None = None,
) -> list[dict[str, Any]]:
    """A model's detections as COCO results, in original pixels and with the dataset's ids, ready for `json.dump`.

    The dataset is from `kcm.data`, and needs no labels: `from_coco` takes a test-dev file, and `from_images` a folder.
    Where it has no categories, each label is given as it is. The other arguments are those of `evaluate_model`.
    """
    if own_dataset(dataset) is None or dataset.is_transformed:
        received = type(dataset).__name__ if own_dataset(dataset) is None else "a transformed one"
        raise ValueError(
            "`dataset` must come from `kcm.data` with no `transform` or `augment`, so that detections can be taken "
            f"back to the original images. Received: {received}"
        )
    settings, notes = Settings.build([0], iou_type, sigmas=sigmas), list[str]()
    conventions = Conventions(bounding_box_format, class_numbering, ignore_unknown_categories)
    found = run_model(model, dataset, decode, settings, conventions, notes)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return as_results(dataset.ground_truth, found, dataset.original_size)


def run_model(
    model: keras.Model | Callable[[Any], Any],
    dataset: "DetectionDataset",
    decode: Decode | None,
    settings: Settings,
    conventions: Conventions,
    notes: list[str],
) -> DetectionColumns:
    """The step that both share with the command."""
    run, decoder = prediction_function(model), Decoder(decode)
    if decode is None and (own_format := predicted_format(model)):
        if conventions.bounding_box_format not in (None, own_format):
            raise ValueError(
                f"The model predicts boxes as {own_format!r}. Received: {conventions.bounding_box_format!r}"
            )
        conventions = dataclasses.replace(conventions, bounding_box_format=own_format)
    return detect(lambda images: decoder(run(images)), dataset, settings, conventions, notes)


def _check_scorable(dataset: "DetectionDataset", settings: Settings) -> None:
    truth = dataset.ground_truth
    if not len(truth.objects.image):
        raise ValueError("The dataset has no annotations to score against. For its detections, use `kcm.predict`.")
    shapes = {
        "segmentation": ("masks", truth.objects.masks),
        "keypoints": ("keypoints", truth.objects.keypoints),
        "rbox": ("rotated", truth.objects.corners),
    }
    for option, column in map(shapes.__getitem__, settings.geometry.record_fields & set(shapes)):
        if column is None:
            raise ValueError(f'To score these shapes, build the dataset with `{option}=True, label_format="dict"`.')
