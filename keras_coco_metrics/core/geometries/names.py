"""The values of `iou_type`. Each names a file in this folder, which defines `GEOMETRY`.

The command reads this file before the package is imported, so it imports nothing.
"""

IOU_TYPES = ("bbox", "segm", "keypoints", "rotated")
