"""One file for each `iou_type`, with everything that depends on it. `names.py` lists them."""
