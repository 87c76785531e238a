"""Picks the reader for a source. Ground truth in any format goes with results in any other."""

import contextlib
import gc
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from keras_coco_metrics.formats import folders, regions
from keras_coco_metrics.formats.coco.ground_truth import read_coco
from keras_coco_metrics.formats.coco.results import read_coco_results
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, Images
from keras_coco_metrics.formats.detections import as_detections
from keras_coco_metrics.formats.dota.label_texts import is_dota, read_dota
from keras_coco_metrics.formats.joining import JoinOptions
from keras_coco_metrics.formats.named_labels import as_ground_truth
from keras_coco_metrics.formats.naming import CategoryFinder, ImageFinder
from keras_coco_metrics.formats.numbering import Numbering
from keras_coco_metrics.formats.table import Table
from keras_coco_metrics.formats.voc.annotations import read_voc
from keras_coco_metrics.formats.voc.class_files import class_of, read_class_files
from keras_coco_metrics.formats.yolo.description import is_description
from keras_coco_metrics.formats.yolo.labels import is_other_text, read_yolo
from keras_coco_metrics.formats.yolo.predictions import read_predictions_folder, starts_as_yolos


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    """Files make many lists and no cycles. Each search for cycles would go through all of TensorFlow's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collector()
def read_ground_truth(
    source: Any,
    iou_type: str | Collection[str] = "bbox",
    *,
    split: str | os.PathLike[str] | None = None,
    class_names: Iterable[str] | None = None,
    notes: list[str] | None = None,
    for_scoring: bool = True,
) -> GroundTruth:
    """Reads ground truth into columns, and leaves `source` unchanged.

    Args:
        source: The path of a COCO file, of a YOLO data.yaml or of a folder of VOC or DOTA files. Or a COCO dict
            or object.
        iou_type: `"bbox"`, or another to read those shapes too, or a tuple of these.
        split: For YOLO, by default `"val"`. For VOC and DOTA, a list of images, by default all.
        class_names: For VOC and DOTA, the classes in the order of their ids.
        notes: A list that receives a sentence for each thing in the files that the user should know about.
        for_scoring: Whether to refuse data without labels.

    Raises:
        ValueError: The contents are malformed. The message names the file and the record.
        OSError: A file cannot be read.
    """
    fields, split = regions.fields_for(iou_type), None if split is None else os.fsdecode(split)
    if folders.is_folder(source):
        return as_ground_truth(*_label_folder(os.fsdecode(source), fields), split, class_names, fields, notes)
    if class_names is not None:
        raise ValueError(
            "`class_names` (--class-names) is for a folder of VOC or DOTA files. Other formats list their classes."
        )
    if is_description(source):
        return read_yolo(os.fsdecode(source), split or "val", fields, notes, for_scoring)
    if split is not None:
        raise ValueError(
            "`split` (--split) is for a YOLO data.yaml or a folder of VOC or DOTA files. A COCO file is one split."
        )
    return read_coco(source, fields, notes, for_scoring)


def read_detections(
    source: Any,
    truth: GroundTruth,
    iou_type: str = "bbox",
    *,
    ignore_unknown_images: bool = False,
    ignore_unknown_categories: bool = False,
    contiguous_classes: bool = False,
    class_offset: int = 0,
    notes: list[str] | None = None,
) -> DetectionColumns:
    """Reads results into columns, for `truth` as it was read with the same `iou_type`.

    `source` is what `read_coco_results` takes, or a folder of YOLO's, VOC's or DOTA's text files. The options
    are those of `kcm.evaluate`, and the errors those of `read_ground_truth`.
    """
    fields, numbering = regions.fields_for(iou_type), Numbering.checked(class_offset, contiguous_classes)
    options = JoinOptions(ignore_unknown_images, ignore_unknown_categories, numbering)
    if folders.is_folder(source):
        table = _results_folder(os.fsdecode(source), truth, fields)
    else:
        table = read_coco_results(source, fields)
    return as_detections(table, truth, fields, options, notes)


def _label_folder(folder: str, fields: set[str]) -> tuple[Table, Images]:
    folder = next(filter(os.path.isdir, (os.path.join(folder, name) for name in ("Annotations", "labelTxt"))), folder)
    files = folders.files_in(folder, [".xml", ".txt"])
    if xml := [file for file in files if file[-4:].lower() == ".xml"]:
        return read_voc(folder, xml, fields)
    if is_dota(folder, texts := [file for file in files if not is_other_text(os.path.basename(file))]):
        return read_dota(folder, texts, fields)
    raise ValueError(
        f"{folder}: holds no XML file, and no labels in DOTA's form. The ground truth is a COCO file, a YOLO data.yaml "
        "or a folder of Pascal VOC or DOTA files, and comes before the results."
    )


def _results_folder(folder: str, truth: GroundTruth, fields: set[str]) -> Table:
    """YOLO's files are named after images, and the others after classes. Where there are both, the lines tell."""
    files = folders.files_in(folder, [".txt"])
    if not files:
        raise ValueError(
            f"{folder}: holds no .txt file. Results are a COCO file, or a folder of YOLO's, VOC's or DOTA's files."
        )
    finder, stems = ImageFinder(truth.images), {file: file[: -len(".txt")] for file in files}
    categories = CategoryFinder(truth.category_names)
    classes = {file: class_of(file, categories) for file in files}
    classes = {file: name for file, name in classes.items() if name or not is_other_text(os.path.basename(file))}
    if any(classes.values()):
        of_images = (os.path.join(folder, file) for file in classes if finder.candidates(stems[file]))
        if not any(map(starts_as_yolos, of_images)):
            return read_class_files(folder, {file: name or stems[file] for file, name in classes.items()}, truth)
    return read_predictions_folder(folder, files, truth, finder, fields)
