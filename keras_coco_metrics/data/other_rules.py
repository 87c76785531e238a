"""The warning for data whose benchmark does not score by COCO's rules."""

import warnings

_WHAT_DIFFERS = {
    "lvis": ("LVIS", "`neg_category_ids` and `not_exhaustive_category_ids` are not in `y_true` and have no effect"),
    "voc": ("PASCAL VOC", "`is_difficult` is not in `y_true`, so difficult objects count like any other"),
}


def warn_of_other_rules(rules: str) -> None:
    """Points at the line that called `from_coco` or `from_tfds`."""
    if rules in _WHAT_DIFFERS:
        benchmark, difference = _WHAT_DIFFERS[rules]
        warnings.warn(
            f"This dataset has the annotations of {benchmark}, but the metrics would score it by COCO's rules: "
            f"{difference}. The result is not {benchmark}'s and cannot be compared with its published figures. "
            "Training is not affected.",
            stacklevel=3,
        )
