"""The columns of packed `[batch, rows, columns]` tensors, under the keys that the same values have in a dict."""

COORDINATES = ("x1", "y1", "x2", "y2")  # whatever the box format makes of the four

# Each row's own values. In `y_true`, those after the label are optional.
ROW_COLUMNS = {"y_true": (*COORDINATES, "labels", "is_crowd", "area"), "y_pred": (*COORDINATES, "labels", "confidence")}
IF_ABSENT = {"is_crowd": 0, "area": -1}
# What may follow in `y_true`, repeated on each row of an image.
IMAGE_COLUMNS = ("height", "width", "scale", "image_id")

FULL_TRUTH = (*ROW_COLUMNS["y_true"], *IMAGE_COLUMNS)
# What may follow that for LVIS: an entry of each of the image's two lists of classes, and the object's own frequency.
CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
FEDERATED_COLUMNS = (*CLASS_LISTS, "frequency")

_TRUE_WIDTHS = [end for end, last in enumerate(FULL_TRUTH, 1) if last not in (*COORDINATES, "height")]
WIDTHS = {"y_true": (*_TRUE_WIDTHS, len(FULL_TRUTH + FEDERATED_COLUMNS)), "y_pred": (len(ROW_COLUMNS["y_pred"]),)}
