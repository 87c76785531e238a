import os
from pathlib import Path

import pytest


@pytest.fixture
def shared_data():
    """The folder of public COCO files that `KCM_TEST_DATA` names."""
    folder = os.environ.get("KCM_TEST_DATA")
    if not folder:
        pytest.skip("KCM_TEST_DATA does not name a folder of public COCO samples")
    return Path(folder)
