"""The benchmarks' constants. Area ranges and threshold grids are COCO's."""

import numpy as np

SMALL_UP_TO, MEDIUM_UP_TO, ANY_AREA = 32.0**2, 96.0**2, 1e10  # square pixels
AREA_RANGES = {
    "all": (0.0, ANY_AREA),
    "small": (0.0, SMALL_UP_TO),
    "medium": (SMALL_UP_TO, MEDIUM_UP_TO),
    "large": (MEDIUM_UP_TO, ANY_AREA),
}
# These grids give pycocotools' values to the last bit.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0.0, 1.0, 101)

NO_CAP = 2**31 - 1
FREQUENCIES = ("rare", "common", "frequent")  # LVIS's kinds of class. Tensors number them from 1, with 0 for unknown
RELABELLED = 9  # in place of a frequency: training can go on with such an object, but LVIS's rules refuse it

# The area of a pose that states none, as the evaluators of CrowdPose and AI Challenger have it.
POSE_SHARE_OF_BOX = 0.53
