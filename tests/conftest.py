from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def shared_data():
    """The folder of public COCO files that may lie beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public COCO samples are not at {SHARED_DATA}")
    return SHARED_DATA
