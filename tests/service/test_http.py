"""The HTTP contract, against the real server process."""

import base64
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import tiny
from harness import serving
from rdet2.images import EXIF_ORIENTATIONS
from scenes import encoded, scene

PICTURE = scene(7)[0]
PNG = encoded(PICTURE)
CUT = encoded(PICTURE, "JPEG")[:1500]
LARGE = encoded(PICTURE.resize((1280, 960)))  # slow enough to decode and detect that a queue forms


def detect(server, content=PNG, **parameters):
    response = httpx.post(f"{server.url}/detect", content=content, params=parameters, timeout=60)
    assert response.status_code == 200, response.text
    return response.json()["detections"]


def metric(server, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.mark.parametrize(
    "body",
    [
        {"files": {"file": ("é.png", PNG, "text/plain")}, "data": {"note": "ignored"}},
        {"files": {"file": (None, PNG)}},
        {"content": PNG, "headers": {"content-type": "application/x-www-form-urlencoded"}},  # curl --data-binary
        {"content": [PNG[:99], PNG[99:]]},  # chunked
        {"json": {"image": base64.b64encode(PNG).decode()}},
        {"json": {"image": "data:image/png;base64," + base64.encodebytes(PNG).decode()}},
    ],
    ids=["form", "form with no file name", "raw", "chunked", "json", "data url"],
)
def test_every_encoding_gives_the_same_answer(server, body):
    assert httpx.post(f"{server.url}/detect", **body).json()["detections"] == detect(server) != []


def test_filters(server):
    everything = detect(server, threshold=0)
    scores = [each["score"] for each in everything]
    assert scores == sorted(scores, reverse=True)
    assert all(0 <= x1 < x2 <= 128 and 0 <= y1 < y2 <= 96 for x1, y1, x2, y2 in (each["box"] for each in everything))
    assert detect(server) == [each for each in everything if each["score"] >= 0.5]
    assert detect(server, threshold=(scores[1] + scores[2]) / 2) == everything[:2]
    assert detect(server, threshold=0, max_detections=1) == everything[:1]
    assert detect(server, threshold=0, classes="disc, wedge") == [
        each for each in everything if each["label"] != "block"
    ]


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"content": b""}, 400, "no_image"),
        ({"content": CUT}, 400, "bad_image"),
        ({"content": b"hello"}, 415, "unsupported_image"),
        ({"content": b"P5 30000 30000 255 "}, 413, "image_too_large"),
        ({"content": [bytes(2**20)] * 65}, 413, "body_too_large"),
        ({"files": {"picture": PNG}}, 422, "no_image"),
        ({"files": [("file", PNG)] * 2}, 422, "several_images"),
        ({"files": [("file", b"x")] * 65}, 413, "too_many_images"),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data"}}, 400, "bad_form"),
        ({"content": b"--x\r\n", "headers": {"content-type": "multipart/form-data; boundary=x"}}, 400, "bad_form"),
        ({"json": {"image": "not base64!"}}, 422, "bad_json"),
        ({"json": [1]}, 422, "bad_json"),
        ({"content": PNG, "params": {"threshold": "nan"}}, 422, "bad_parameter"),
        ({"content": PNG, "params": {"classes": "cat"}}, 422, "unknown_class"),
        ({"content": PNG, "params": {"model": "other"}}, 404, "unknown_model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_a_clear_refusal(server, request_, status, code):
    response = httpx.post(f"{server.url}/detect", **request_)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert response.json()["error"]["message"]


def test_a_declared_size_past_the_limit_is_refused_before_the_body(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


def test_a_refusal_reaches_a_client_that_is_still_sending(server):
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(f"{server.url}/detect?model=other", bytes(30 * 2**20))


def test_a_bad_upload_costs_its_batch_mates_nothing(server):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda body: httpx.post(f"{server.url}/detect", content=body), [PNG] * 7 + [CUT]))
    assert [reply.status_code for reply in replies] == [200] * 7 + [400]


def test_batches_form_keep_their_order_and_change_no_answer(server):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8))
    others = [scene(1, (600, 96))[0], scene(2, (96, 200))[0], noise, *(scene(seed)[0] for seed in range(27))]
    files = [encoded(image) for image in others]
    alone, before = [detect(server, file) for file in files], metric(server, "rdet2_batch_size_count")
    response = httpx.post(f"{server.url}/detect/batch", files=[("file", file) for file in [CUT, *files]])
    failed, *results = response.json()["results"]
    assert failed["error"]["code"] == "bad_image"
    for result, expected in zip(results, alone, strict=True):
        tiny.assert_same(result["detections"], expected)
    assert metric(server, "rdet2_batch_size_count") - before < len(files)
    assert metric(server, "rdet2_batch_size_bucket", le="8.0") == metric(server, "rdet2_batch_size_count")


@pytest.mark.parametrize("orientation", EXIF_ORIENTATIONS)
def test_every_orientation_gives_the_same_boxes(server, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    stored = PICTURE.transpose(EXIF_ORIENTATIONS[{6: 8, 8: 6}.get(orientation, orientation)].transpose)
    assert detect(server, encoded(stored, exif=exif)) == detect(server)


def test_the_server_describes_itself(server):
    (model,) = httpx.get(f"{server.url}/models").json()["models"]
    assert (model["name"], model["classes"], model["max_batch"]) == ("shapes", ["block", "disc", "wedge"], 8)
    assert (model["backend"], model["device"], model["precision"]) == ("openvino", "cpu", "fp32")
    assert [httpx.get(server.url + path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200] * 3
    assert httpx.get(f"{server.url}/nothing").json()["error"]["code"] == "not_found"
    operation = httpx.get(f"{server.url}/openapi.json").json()["paths"]["/detect"]["post"]
    assert "DetectReply" in str(operation["responses"]["200"])
    assert len(operation["requestBody"]["content"]) == 3


def test_options_come_from_the_environment_and_the_key_guards_the_models(bundle):
    with serving(RDET2_MODELS=f"{bundle},aquarium", RDET2_API_KEY="secret", RDET2_BACKEND="onnxruntime") as server:
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xff"}):
            for route in ("POST /detect", "POST /detect/batch", "GET /models", "GET /metrics"):
                method, path = route.split()
                assert httpx.request(method, server.url + path, headers=headers).status_code == 401
        client = httpx.Client(base_url=server.url, headers={"authorization": "Bearer secret"})
        assert client.post("/detect?model=aquarium", content=PNG).json()["model"] == "aquarium"
        assert [model["backend"] for model in client.get("/models").json()["models"]] == ["onnxruntime"] * 2
        assert httpx.get(f"{server.url}/readyz").status_code == 200


def test_a_full_queue_refuses_at_once_yet_feeds_a_large_request_through():
    with serving("aquarium", "--max-queue", 2) as server, ThreadPoolExecutor(16) as pool:
        client = httpx.Client(base_url=server.url, timeout=60)
        replies = list(pool.map(lambda _: client.post("/detect", content=LARGE), range(32)))
        assert {(reply.status_code, reply.headers.get("retry-after")) for reply in replies} == {(200, None), (429, "1")}
        results = client.post("/detect/batch", files=[("file", PNG)] * 9).json()["results"]
        assert [result["width"] for result in results] == [128] * 9


def test_images_of_clients_that_left_do_not_reach_the_model():
    head = b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(PNG)
    with serving("aquarium", "--max-batch", 1) as server:
        connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(80)]
        for connection in connections:
            connection.sendall(head + PNG)
        waiting = metric(server, "rdet2_queue_depth")
        for connection in connections:
            connection.close()
        detect(server)
        assert waiting > 40
        assert metric(server, "rdet2_batch_size_sum") < 80 - waiting + 15  # some ran while the connections closed
        assert metric(server, "rdet2_queue_depth") == 0


def test_deadlines():
    with serving("aquarium", "--timeout", 0.005) as server:
        assert 504 in {
            httpx.post(f"{server.url}/detect", content=encoded(Image.new("L", (9, 9)))).status_code for _ in range(3)
        }
        with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
            connection.sendall(b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nslow")
            assert connection.recv(99).startswith(b"HTTP/1.1 408")


def test_sigterm_answers_what_was_accepted():
    with serving("aquarium") as server, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(httpx.post, f"{server.url}/detect/batch", files=[("file", PNG)] * 40, timeout=60)
        while not metric(server, "rdet2_queue_depth") and not reply.done():
            pass
        server.process.terminate()
        assert len(reply.result().json()["results"]) == 40


def test_until_the_models_load_the_server_is_alive_but_not_ready():
    from fastapi.testclient import TestClient

    from rdet2_service.app import create_app
    from rdet2_service.models import Models
    from rdet2_service.settings import Settings

    client = TestClient(create_app(Models(Settings(models=["aquarium"]))))
    replies = client.get("/healthz"), client.get("/readyz"), client.post("/detect", content=PNG)
    assert [reply.status_code for reply in replies] == [200, 503, 503]
