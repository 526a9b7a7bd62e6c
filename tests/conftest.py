import os

import pytest

import scenes
import tiny
from harness import serving


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests start from an empty cache, and leave the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["RDET2_CACHE"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return scenes.write_coco(tmp_path_factory.mktemp("data"), train=160, val=24)


@pytest.fixture(scope="session")
def run(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "shapes"
    tiny.rdet2("train", shapes, "--out", folder, "--epochs", 14, "--set", "train.eval_every=7", *tiny.SET)
    return folder


@pytest.fixture(scope="session")
def bundle(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "shapes"
    tiny.rdet2("export", run, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def server(bundle):
    with serving(bundle, "--max-batch", 8) as running:
        yield running
