import os
from pathlib import Path

import pytest

import scenes
import tiny
from rdet2_cli.harness import serving


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests start from an empty cache, and leave the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["RDET2_CACHE"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Where the slow fixtures go. RDET2_TEST_KEEP keeps them from one test run to the next."""
    return Path(os.environ.get("RDET2_TEST_KEEP") or tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def shapes(built):
    if not (folder := built / "data").exists():
        scenes.write_coco(folder, train=160, val=24)
    return folder


@pytest.fixture(scope="session")
def run(shapes, built):
    if not (folder := built / "runs" / "shapes").exists():
        tiny.rdet2("train", shapes, "--out", folder, "--epochs", 14, "--set", "train.eval_every=7", *tiny.SET)
    return folder


@pytest.fixture(scope="session")
def bundle(run, built):
    if not (folder := built / "bundles" / "shapes").exists():
        tiny.rdet2("export", run, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def server(bundle):
    with serving(bundle, "--max-batch", 8) as running:
        yield running
