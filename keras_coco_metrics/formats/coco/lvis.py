"""What LVIS adds to a COCO annotation file."""

from dataclasses import replace

import numpy as np

from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.coco.records import Category, Image
from keras_coco_metrics.formats.columns import ClassLists, GroundTruth

_NUMBER_OF = {spelled: number for number, name in enumerate(FREQUENCIES, 1) for spelled in (name, name[0])}


def is_lvis(images: list[Image]) -> bool:
    return any(i.neg_category_ids is not None or i.not_exhaustive_category_ids is not None for i in images)


def with_lvis_fields(
    truth: GroundTruth, images: list[Image], categories: list[Category], name: str, notes: list[str] | None
) -> GroundTruth:
    """`categories` are in the order of `truth`. A listed class that is not among them has no detections to judge."""
    listed = [
        (image.id, category_id, not_exhaustive)
        for image in images
        for not_exhaustive, own in ((False, image.neg_category_ids), (True, image.not_exhaustive_category_ids))
        for category_id in own or ()
    ]
    image, label = (
        ids.positions([row[column] for row in listed], known)
        for column, known in enumerate([truth.images.ids, truth.category_ids])
    )
    lists = ClassLists(*(column[label >= 0] for column in (image, label, np.array([row[2] for row in listed], bool))))

    frequencies = np.array([_NUMBER_OF.get(str(category.frequency), 0) for category in categories], np.int32)
    if notes is not None and not frequencies.all():
        lacking = ids.listing(np.array(truth.category_ids, object)[frequencies == 0])
        notes.append(
            f"{name}: the categories {lacking} have no `frequency` of r, c or f, so APr, APc and APf omit them."
        )

    # Version 1 has only URLs, which end in the folder and the name that the image has in COCO.
    each = zip(truth.images.file_names, truth.images.urls, strict=True)
    file_names = [own or "/".join(url.split("/")[-2:]) for own, url in each]
    return replace(truth, images=replace(truth.images, file_names=file_names), lists=lists, frequencies=frequencies)
