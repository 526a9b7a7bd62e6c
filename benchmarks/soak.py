"""Overload and endurance, against a real server on loopback. Each exits with 1 if it misses a target.

    python benchmarks/soak.py overload [MODEL] [--seconds 60]
    python benchmarks/soak.py mixed [MODEL] [--requests 50000]

overload: requests arrive at ten times the peak rate, whatever the answers. Only 200 and 429 may come back, answers
must keep 90% of the peak rate, and /healthz must take under 100 ms. The clients share the cores with the server.
mixed: every protocol and encoding, thousands of image sizes, and a tenth bad. Each answer is checked against the one
that its image got alone, and memory must stay flat. Other options go to `rdet2 serve`.
"""

import argparse
import asyncio
import base64
import io
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rdet2_cli.harness import Server, serving

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "coffee.jpg"
CLIENTS = 16
MOST_CONNECTIONS = 512
JSON, FORM = "application/json", "multipart/form-data; boundary=cut-here"


def message(path: str, body: bytes = b"", kind: str = "image/jpeg", method: str = "POST") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: soak\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Connections:
    """Bare HTTP over kept-alive sockets. A client library would take more of the CPU than the server's refusals do."""

    def __init__(self, server: Server) -> None:
        self.port = server.port
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send(self, request: bytes) -> tuple[int, bytes]:
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self.idle.append((reader, writer))
        return int(head[9:12]), body

    async def abandon(self, request: bytes) -> None:
        _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(request)
        writer.close()


def resident_megabytes(server: Server) -> float:
    return int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000


def jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


class Overload(NamedTuple):
    peak: float  # answers a second, with no refusals
    offered: float  # requests a second
    answered: float  # of those
    statuses: Counter[int]
    slowest_health: float  # seconds


def overload(server: Server, picture: Path, seconds: float) -> Overload:
    request = message("/detect", jpeg(Image.open(picture).convert("RGB").resize((640, 480))))
    connections, statuses, health = Connections(server), Counter[int](), [0.0]

    async def ask() -> None:
        status, _ = await connections.send(request)
        statuses[status] += 1

    async def answers_a_second(period: float) -> float:
        await asyncio.sleep(seconds / 10)  # for the queue to fill
        before, started = statuses[200], time.perf_counter()
        await asyncio.sleep(period)
        return (statuses[200] - before) / (time.perf_counter() - started)

    async def measure_peak() -> float:
        async def client() -> None:
            while not rate.done():
                await ask()

        rate = asyncio.create_task(answers_a_second(seconds / 3))
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        return rate.result()

    async def watch_health(until: asyncio.Task[float]) -> None:
        while not until.done():
            started = time.perf_counter()
            status, _ = await connections.send(message("/healthz", method="GET"))
            health.append(time.perf_counter() - started if status == 200 else float("inf"))
            await asyncio.sleep(0.1)

    async def run() -> Overload:
        await ask()  # the first image of a shape may wait for a compilation
        peak = await measure_peak()
        statuses.clear()
        async with asyncio.TaskGroup() as tasks:
            rate, sent, started = tasks.create_task(answers_a_second(seconds)), 0, time.perf_counter()
            tasks.create_task(watch_health(rate))
            while not rate.done():
                due = int(10 * peak * (elapsed := time.perf_counter() - started))
                for _ in range(min(due - sent, MOST_CONNECTIONS - (sent - statuses.total()))):
                    tasks.create_task(ask())
                    sent += 1
                await asyncio.sleep(0.01)
        return Overload(peak, sent / elapsed, rate.result(), statuses, max(health))

    return asyncio.run(run())


def form(field: str, *files: bytes) -> bytes:
    head = f'--cut-here\r\nContent-Disposition: form-data; name="{field}"; filename="a"\r\n\r\n'.encode()
    return b"".join(head + file + b"\r\n" for file in files) + b"--cut-here--\r\n"


def scores(objects: list[dict[str, Any]], key: str = "score") -> list[float]:
    return [each[key] for each in objects]


def good_requests(file: bytes, other: bytes) -> list[tuple[bytes, Callable[[Any], list[float]]]]:
    """Each way to send a file, and how to find its best scores in the reply."""
    text, best = base64.b64encode(file).decode(), {"threshold": 0, "max_detections": 5}
    query = "?threshold=0&max_detections=5"
    tensors = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [text]}], "parameters": best}

    def ours(reply: Any) -> list[float]:
        return scores(reply["detections"])

    return [
        (message(f"/detect{query}", file), ours),
        (message(f"/detect{query}", form("file", file), FORM), ours),
        (message(f"/detect{query}", json.dumps({"image": text}).encode(), JSON), ours),
        (message(f"/detect/batch{query}", form("file", other, file), FORM), lambda reply: ours(reply["results"][1])),
        (message(f"/compat/huggingface{query}", file), scores),
        (
            message(f"/v1/vision/detection{query}", form("image", file), FORM),
            lambda reply: scores(reply["predictions"], "confidence"),
        ),
        (
            message("/v2/models/MODEL/infer", json.dumps(tensors).encode(), JSON),
            lambda reply: reply["outputs"][1]["data"],
        ),
    ]


def bad_requests(file: bytes) -> list[tuple[bytes, int]]:
    return [
        (message("/detect", file[:-200]), 400),
        (message("/detect", b"no image"), 415),
        (message("/detect", b"P5 30000 30000 255 "), 413),
        (message("/detect", b'{"image": 7', JSON), 422),
        (message("/detect", form("file", file)[:-20], FORM), 400),
        (message("/detect?model=nothing", file), 404),
        (message("/detect?threshold=2", file), 422),
        (message("/v1/vision/detection", form("picture", file), FORM), 422),
    ]


class Soak(NamedTuple):
    faults: list[str]
    sizes: int  # distinct image sizes sent
    megabytes: list[float]  # at the start, and after each fifth


def mixed(server: Server, picture: Path, count: int) -> Soak:
    draws, source, connections = random.Random(0), Image.open(picture).convert("RGB"), Connections(server)
    faults, sizes, logged = [], set(), len(server.log.read_text())

    def crop(size: tuple[int, int]) -> bytes:
        near, far = ([draws.uniform(0, side / 4) for side in source.size] for _ in range(2))
        return jpeg(source.resize(size, Image.Resampling.NEAREST, (*near, *np.subtract(source.size, far))))

    async def answered_alone() -> list[tuple[bytes, Callable[[Any], list[float]], list[float]]]:
        model = json.loads((await connections.send(message("/models", method="GET")))[1])["models"][0]["name"]
        files, cases = [crop(draws.choice([(320, 240), (240, 320)])) for _ in range(48)], []
        for file in files:
            ways = good_requests(file, draws.choice(files))
            alone = ways[0][1](json.loads((await connections.send(ways[0][0]))[1]))
            cases += [(request.replace(b"/MODEL/", f"/{model}/".encode(), 1), read, alone) for request, read in ways]
        if len({tuple(np.round(alone, 3)) for *_, alone in cases}) < len(files) / 2:
            faults.append("the model says much the same of every crop, so a mix-up could hide: give another --picture")
        return cases

    async def client(tickets: Iterator[int], good: list[Any], bad: list[tuple[bytes, int]]) -> None:
        for ticket in tickets:
            if ticket % 100 == 0:  # leaves in mid-upload, or before its answer
                await connections.abandon(draws.choice(good)[0][: draws.choice([999, None])])
                continue
            if ticket % 10 == 0:
                request, expected = draws.choice(bad)
                status, reply = await connections.send(request)
                right = status == expected
            elif ticket % 2:
                sizes.add(size := (draws.randint(1, 400), draws.randint(1, 400)))
                status, reply = await connections.send(message("/detect", crop(size)))
                right = status == 200 and (json.loads(reply)["width"], json.loads(reply)["height"]) == size
            else:
                request, read, alone = draws.choice(good)
                status, reply = await connections.send(request)
                found = read(json.loads(reply)) if status == 200 else None
                right = found is not None and len(found) == len(alone) and np.allclose(found, alone, 0, 1e-3)
            if not right:
                faults.append(f"request {ticket}: {status} {reply[:200]!r}")

    async def run() -> list[float]:
        good, bad = await answered_alone(), bad_requests(crop((320, 240)))
        megabytes = [resident_megabytes(server)]
        for fifth in range(5):
            tickets = iter(range(count * fifth // 5, count * (fifth + 1) // 5))
            await asyncio.gather(*(client(tickets, good, bad) for _ in range(CLIENTS)))
            megabytes.append(resident_megabytes(server))
        return megabytes

    megabytes = asyncio.run(run())
    if '"status": 500' in server.log.read_text()[logged:]:  # a client that left cannot see one
        faults.append("the log has a 500")
    return Soak(faults, len(sizes), megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=["overload", "mixed"])
    parser.add_argument("model", nargs="?", default="aquarium")
    parser.add_argument("--picture", type=Path, default=PICTURE)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--requests", type=int, default=50_000)
    arguments, options = parser.parse_known_args()
    with serving(arguments.model, *options) as server:
        if arguments.trial == "overload":
            peak, offered, answered, statuses, health = overload(server, arguments.picture, arguments.seconds)
            targets = {
                f"offered {offered:.0f} requests/s, {offered / peak:.1f} times the peak": offered >= 9.5 * peak,
                f"answered {answered:.1f}/s, {answered / peak:.1%} of the peak of {peak:.1f}": answered >= 0.9 * peak,
                f"statuses {dict(statuses)}": statuses.keys() <= {200, 429},
                f"slowest /healthz {health * 1000:.0f} ms": health < 0.1,
            }
        else:
            faults, sizes, megabytes = mixed(server, arguments.picture, arguments.requests)
            targets = {
                f"{arguments.requests} requests, {sizes} image sizes, {len(faults)} faults {faults[:5]}": not faults,
                f"MB after each fifth: {[round(size) for size in megabytes[1:]]}": megabytes[-1] < 1.05 * megabytes[1],
            }
    for result, met in targets.items():
        print("ok    " if met else "MISSED", result)
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
