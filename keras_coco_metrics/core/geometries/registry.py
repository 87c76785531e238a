"""Looks a geometry up by its `iou_type`."""

from importlib import import_module

from keras_coco_metrics.core.geometries.geometry import Geometry
from keras_coco_metrics.core.geometries.names import IOU_TYPES


def geometry_named(iou_type: str) -> Geometry:
    """With its usual options."""
    if iou_type not in IOU_TYPES:
        raise ValueError(f"`iou_type` must be one of {', '.join(IOU_TYPES)}. Received: {iou_type!r}")
    return import_module(f"{__package__}.{iou_type}").GEOMETRY
