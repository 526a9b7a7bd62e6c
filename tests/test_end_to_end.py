"""The main job: train on generated images, export, start the real server, and check its boxes."""

import json

import httpx
import pytest
import torch
from torchvision.ops import box_iou

import scenes
import tiny
from rdet2 import Detector


def test_training_reaches_a_high_ap_which_the_bundle_keeps(run, bundle, shapes):
    logged = max(json.loads(line).get("ap", 0) for line in (run / "metrics.jsonl").read_text().splitlines())
    scores = json.loads(tiny.rdet2("eval", bundle, shapes, "--json").stdout)
    assert scores["ap50"] > 0.95
    assert scores["ap"] > 0.6
    assert scores["ap"] == pytest.approx(logged, abs=0.002)
    assert scores["per_class"].keys() == set(scenes.CLASSES.values())


def test_the_server_finds_unseen_objects_with_the_ids_of_the_data(server):
    hits, objects_in_all, found_in_all = 0, 0, 0
    for seed in range(5000, 5020):
        image, objects = scenes.scene(seed)
        reply = httpx.post(f"{server.url}/detect", files={"file": scenes.encoded(image.resize((512, 384)))}).json()
        assert (reply["model"], reply["width"], reply["height"]) == ("shapes", 512, 384)
        assert all(scenes.CLASSES[each["class_id"]] == each["label"] for each in reply["detections"])
        for name, box in objects:
            boxes = torch.tensor([each["box"] for each in reply["detections"] if each["label"] == name]).reshape(-1, 4)
            hits += bool((box_iou(boxes, 4 * torch.tensor([box])) > 0.6).any())
        objects_in_all, found_in_all = objects_in_all + len(objects), found_in_all + len(reply["detections"])
    assert hits >= 0.9 * max(objects_in_all, found_in_all)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "torch"])
def test_python_the_command_line_and_http_agree(server, bundle, tmp_path, backend):
    scenes.scene(6000)[0].save(path := tmp_path / "scene.png")
    served = httpx.post(f"{server.url}/detect", content=path.read_bytes()).json()["detections"]
    printed = json.loads(tiny.rdet2("detect", path, "--model", bundle, "--backend", backend, "--json").stdout)
    assert served
    assert printed["source"] == str(path)
    tiny.assert_same(printed["detections"], served)
    tiny.assert_same(Detector(bundle, backend=backend).detect(path).to_reply("")["detections"], served)


def test_a_run_is_exported_once_on_first_use(run, cache):
    image = scenes.scene(6001)[0]
    first = Detector(run, device="cpu")
    (export,) = cache.glob("exports/*/manifest.json")
    written = export.stat().st_mtime_ns
    assert Detector(run, device="cpu").detect(image).labels == first.detect(image).labels != []
    assert (first.name, export.stat().st_mtime_ns) == ("shapes", written)
