"""Two replicas on a real local Ray instance, one of them killed under load."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

import scenes
import tiny
from rdet2 import Detector

pytestmark = pytest.mark.slow


@pytest.fixture
def url(bundle, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
    import ray
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    from rdet2_service.ray_serve import build

    shipped = ServeDeploySchema(**yaml.safe_load((Path(__file__).parents[2] / "deploy/ray/serve.yaml").read_text()))
    assert shipped.applications[0].import_path == f"{build.__module__}:{build.__name__}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build({"models": [str(bundle)], "replicas": 2}))
        yield f"http://127.0.0.1:{port}"
    finally:
        serve.shutdown()
        ray.shutdown()


def replicas():
    children = psutil.Process(os.getpid()).children(recursive=True)
    return [each for each in children if each.status() != "zombie" and "ray::ServeReplica" in " ".join(each.cmdline())]


def test_a_dead_replica_is_replaced_and_the_answers_stay_right(url, bundle):
    images = [scenes.encoded(scenes.scene(seed)[0]) for seed in range(4)]
    detector, stop, statuses = Detector(bundle), threading.Event(), []

    def client(image):
        expected = detector.detect(image).to_reply("")["detections"]
        while not stop.wait(0.02):
            reply = httpx.post(f"{url}/detect", content=image, timeout=60)
            statuses.append(reply.status_code)
            if reply.status_code == 200:
                tiny.assert_same(reply.json()["detections"], expected)

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.2)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, image) for image in images]
        try:
            wait_until(lambda: len(statuses) > 40)
            victim, _ = replicas()
            victim.kill()
            wait_until(lambda: len([each for each in replicas() if each.pid != victim.pid]) == 2)
            answered = len(statuses)
            wait_until(lambda: len(statuses) > answered + 40)
        finally:
            stop.set()
        for each in clients:
            each.result()
    assert len(statuses) - statuses.count(200) <= len(images)  # only requests that were on the victim may fail
    assert set(statuses[-20:]) == {200}
