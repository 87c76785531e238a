import pytest

import keras_coco_metrics as kcm
from tests.reporting.scenes import FAR, A, B, coco_files, random_files


@pytest.fixture(scope="package", params=range(4))
def random_case(request):
    files = random_files(request.param)
    return files, kcm.evaluate(*files)


@pytest.fixture(scope="package")
def pets():
    """Image 1: a cat found at 0.9, and a cat taken for a dog at 0.8. Image 2: a dog found at 0.6, a stray at 0.3."""
    objects = [(1, 1, A), (1, 1, B), (2, 2, A)]
    detections = [(1, 1, A, 0.9), (1, 2, B, 0.8), (2, 2, A, 0.6), (2, 1, FAR, 0.3)]
    return kcm.evaluate(*coco_files(objects, detections, names=("cat", "dog", "newt"), images=({}, {})))
