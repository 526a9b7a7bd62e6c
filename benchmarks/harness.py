"""A real server process, and clients to load it."""

import http.client
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

RDET2 = (sys.executable, "-m", "rdet2_cli")


class Server(NamedTuple):
    port: int
    process: subprocess.Popen
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def client(self) -> Callable[[bytes], bytes]:
        """Posts an image to /detect over one kept-alive connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)

        def post(image: bytes, query: str = "") -> bytes:
            connection.request("POST", f"/detect{query}", image)
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, body
            return body

        return post


@contextmanager
def serving(*arguments: object, command: Sequence[str] = (*RDET2, "serve"), **environment: str) -> Iterator[Server]:
    """`rdet2 serve` on a free loopback port, ready to answer."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("w") as file:
            settings = os.environ | environment | {"RDET2_PORT": "0", "RDET2_HOST": "127.0.0.1"}
            process = subprocess.Popen([*command, *map(str, arguments)], stderr=file, env=settings)
        try:
            deadline = time.monotonic() + 600
            while "Ready at" not in (text := log.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield Server(int(text.partition("Ready at")[2].split()[0].rpartition(":")[2]), process, log)
        finally:
            process.terminate()
            process.wait(60)


def rate(workers: Sequence[Callable], items: Sequence, count: int) -> float:
    """Items a second, with the workers taking `count` items in all, each as fast as it can."""
    tickets = itertools.count()

    def work(worker: Callable) -> None:
        while (ticket := next(tickets)) < count:
            worker(items[ticket % len(items)])

    started = time.perf_counter()
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(work, workers))
    return count / (time.perf_counter() - started)
