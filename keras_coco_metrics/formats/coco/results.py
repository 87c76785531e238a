"""Reads COCO results into a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.coco import api_objects, arrays, columnar
from keras_coco_metrics.formats.coco.records import Result, ResultsDocument, ShapedResult, refuse_panoptic, tabulate
from keras_coco_metrics.formats.parsing import JsonInput, convert, decode, open_input
from keras_coco_metrics.formats.table import Keys, Table, coded

_NAME, _PLACE = "detections", "results"


def read_coco_results(source: Any, fields: set[str]) -> Table:
    """Reads the `fields` of each result besides its box, and all shapes if a box is missing.

    Args:
        source: A path that `tf.io.gfile` reads, or loaded results, which are left unchanged. Either holds a
            list of results or a COCO document with scored `annotations`; a file may also be JSON Lines. Or a `COCO`
            object, or an N x 7 array of image id, x, y, width, height, score and category id.
        fields: From `regions.fields_for`.

    Raises:
        ValueError: The contents are malformed. The message names the file and the record.
        OSError: The file cannot be read.
    """
    if arrays.is_array(source):
        if fields:
            raise ValueError(f"{_NAME}: an array holds only plain boxes, so `iou_type` must be 'bbox'.")
        return arrays.array_table(source, _NAME, _PLACE)
    opened, document = _open(source)
    table = _table(opened, shaped=bool(fields))
    if not fields and not table.box_length.all():
        table = _table(opened, shaped=True)
    if opened.from_coco_object:
        table = replace(table, area=api_objects.stated_areas(opened))
        if "segmentation" in fields:
            api_objects.check_real_masks(table)
    return _with_declared_names(table, document)


def _open(source: Any) -> tuple[JsonInput, Mapping[str, Any]]:
    """The list of results, and the document around it if there is one."""
    if api_objects.is_coco_object(source):
        return JsonInput(_NAME, given=api_objects.records_of(source.dataset), from_coco_object=True), source.dataset
    opened = open_input(source, _NAME)
    if (document := decode(opened, ResultsDocument)) is not None:
        tables = {"images": document.images, "categories": document.categories}
        return JsonInput(opened.name, text=bytes(document.annotations)), tables
    if opened.holds_a_list() or not (isinstance(opened.data, Mapping) and "annotations" in opened.data):
        return opened, {}
    return JsonInput(opened.name, given=opened.data["annotations"]), opened.data


def _table(source: JsonInput, shaped: bool) -> Table:
    if source.text is not None and (table := columnar.results_table(source.text, source.name, _PLACE, shaped)):
        return table
    kind: Any = list[ShapedResult] if shaped else list[Result]
    records = decode(source, kind)
    if records is None:
        records = convert(_result_list(source), kind, source.name, _PLACE, source.numbers)
    table = replace(tabulate(records, source, _PLACE, shaped), score=np.array([r.score for r in records], np.float64))
    if not any([record.file_name for record in records]):
        return table
    pairs, image = coded([(r.image_id, r.file_name if isinstance(r.file_name, str) else None) for r in records])
    return replace(table, images=Keys([image_id for image_id, _ in pairs], [name for _, name in pairs]), image=image)


def _result_list(source: JsonInput) -> list[Any] | tuple[Any, ...]:
    data = source.data
    if isinstance(data, Mapping) and "image_id" in data:  # JSON Lines of one line
        data = [data]
    if not isinstance(data, list | tuple):
        found = f"an object with the keys {ids.listing(data)}" if isinstance(data, Mapping) else type(data).__name__
        raise ValueError(
            f"{source.name}: must hold a list of results, or a COCO document with scored `annotations`. Found: {found}."
        )
    refuse_panoptic(source, data)
    return data


def _with_declared_names(table: Table, document: Mapping[str, Any]) -> Table:
    """A document's own tables say what its ids mean."""
    if images := _named_records(document.get("images"), "file_name"):
        keys = _declared(table.images, {image_id: str(image["file_name"]) for image_id, image in images.items()})
        sizes = [(_side(image.get("height")), _side(image.get("width"))) for image in images.values()] + [(0, 0)]
        table = replace(table, images=keys._replace(sizes=[sizes[row] for row in ids.positions(keys.ids, [*images])]))
    if categories := _named_records(document.get("categories"), "name"):
        names = {ids.normalised(category_id): str(category["name"]) for category_id, category in categories.items()}
        table = replace(table, categories=_declared(table.categories, names))
    return table


def _named_records(listed: Any, field: str) -> dict[Any, Mapping[str, Any]]:
    """By id. A table in another form than COCO's says nothing about ids."""
    records = [record for record in listed if isinstance(record, Mapping)] if isinstance(listed, list | tuple) else []
    return {
        r["id"]: r
        for r in records
        if isinstance(r.get("id"), str | int | float | np.number) and r.get(field) not in (None, "")
    }


def _side(value: Any) -> int:
    return round(float(value)) if isinstance(value, int | float | np.number) and 0 < value < 2**31 else 0


def _declared(keys: Keys, names: dict[Any, str]) -> Keys:
    listed = [*names.values(), None]
    return Keys(keys.ids, [listed[row] for row in ids.positions(keys.ids, list(names))], names)
