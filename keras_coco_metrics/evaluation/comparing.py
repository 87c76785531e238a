"""`kcm.compare`: checks that two reports can be compared."""

from collections import Counter
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.reporting import bootstrap
from keras_coco_metrics.reporting.bootstrap import RESAMPLES
from keras_coco_metrics.reporting.comparison import Comparison
from keras_coco_metrics.reporting.findings import Findings
from keras_coco_metrics.reporting.report import Report


def compare(a: Report, b: Report, resamples: int = RESAMPLES, seed: int = 0) -> Comparison:
    """Tells whether detector B is really better than detector A, or only lucky in these images.

    Args:
        a: The report of `kcm.evaluate`, `kcm.evaluate_model` or the callback, for the detector to beat.
        b: Another, on the same images and with the same settings.
        resamples: How often to draw the images anew, with replacement. Both are scored on each draw.
        seed: Of those draws.

    Example:

    ```python
    comparison = kcm.compare(kcm.evaluate("val.json", "old.json"), kcm.evaluate("val.json", "new.json"))
    print(comparison.verdict, comparison.summary["AP"].difference)
    ```
    """
    for name, report in (("a", a), ("b", b)):
        if not isinstance(report, Report):
            raise ValueError(f"`{name}` must be a report, as `kcm.evaluate` gives. Received: {type(report).__name__}")
        if not report.has_evidence:
            raise ValueError(f"Report `{name}` cannot be compared. {report.findings.evidence}")
    _check_settings(a.findings, b.findings)
    _check_images(a.image_ids, b.image_ids)
    _check_objects(a.findings, b.findings)
    _check_shapes(a, b)
    return Comparison(a, b, resamples, seed)


def _check_settings(a: Findings, b: Findings) -> None:
    def settings(findings: Findings) -> dict[str, Any]:
        names = "iou_thresholds", "recall_thresholds", "area_ranges", "max_detections"
        given = {name: getattr(findings.settings, name) for name in names}
        order = {"area_ranges": list(given["area_ranges"].items()), "sigmas": findings.settings.geometry.sigmas}
        return {"iou_type": findings.iou_type, "rules": findings.rules} | given | order

    for (name, one), other in zip(settings(a).items(), settings(b).values(), strict=True):
        if one != other:
            raise ValueError(f"The reports must have the same `{name}`. A has {one!r:.100}, and B {other!r:.100}.")


def _check_images(a: list[Any], b: list[Any]) -> None:
    only = {"A": Counter(a) - Counter(b), "B": Counter(b) - Counter(a)}
    if differences := [f"Only {side} has {ids.listing(own)}." for side, own in only.items() if own]:
        raise ValueError(
            f"The reports are on different images: A has {len(a):,}, and B {len(b):,}. {' '.join(differences)} "
            "Score both on the same ones, for instance with `image_ids`."
        )


def _check_shapes(a: Report, b: Report) -> None:
    """Tensors and files round differently, so the boxes of each image need only add up to nearly the same."""
    (order, one, cells, scales), (_, other, other_cells, other_scales) = map(_shapes_by_image, (a, b))
    if a.evidence.records.objects.masks is not None and not np.allclose(scales, other_scales):
        raise ValueError(
            "The reports' masks were scored at different resolutions: a callback scores them as resized for the model. "
            "Use `kcm.evaluate_model` for both, which scores them in original pixels."
        )
    slack = (cells + other_cells) * a.findings.image_objects[order]
    for row in np.flatnonzero(np.abs(one - other).max(axis=1) > slack)[:1]:
        raise ValueError(
            f"The reports have different ground truth: the objects of image {a.image_ids[order[row]]!r} lie elsewhere."
        )


def _shapes_by_image(report: Report) -> tuple[np.ndarray, ...]:
    """In id order: each image's position, the sum of its boxes, how coarse those can be, and its scale."""
    records, counted = report.evidence.records, report.evidence.counted
    order, sums = bootstrap.id_order(report.image_ids), np.zeros((len(report.image_ids), 4))
    np.add.at(sums, records.objects.image[counted], records.objects.box[counted])
    return order, sums[order], records.mask_grids[order, 2], np.broadcast_to(records.scales, len(order))[order]


def _check_objects(a: Findings, b: Findings) -> None:
    """A callback's class ids are labels from 0, so equal names will do."""
    if list(a.class_ids) != list(b.class_ids) and list(a.class_names) != list(b.class_names):
        raise ValueError(
            f"The reports have different classes. A has {ids.listing(a.class_names)}, "
            f"and B {ids.listing(b.class_names)}."
        )
    (in_a, one), (in_b, other) = ((bootstrap.id_order(each.image_ids), each.image_objects) for each in (a, b))
    for kind, names, counts in (
        ("image", [a.image_ids[row] for row in in_a], np.array([one[in_a], other[in_b]])),
        ("class", a.class_names, np.array([a.class_objects, b.class_objects])),
    ):
        for row in np.flatnonzero(counts[0] != counts[1])[:1]:
            raise ValueError(
                f"The reports have different ground truth: {kind} {names[row]!r} has {counts[0, row]} objects in A, "
                f"and {counts[1, row]} in B."
            )
