import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("RDET2_TEST_DATA", "data"))
    if not (folder / "bccd_voc").is_dir():
        pytest.skip("RDET2_TEST_DATA does not name a folder with the public data sets")
    return folder
