"""What an operator sees of a running server: its metrics and its log."""

import json
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

http = httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0))  # httpx.get builds one a call


def metric(server, name, **labels):
    families = text_string_to_metric_families(http.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def logged(server, **fields):
    """The lines with these fields. Every line after start-up must be JSON."""
    _, *lines, _ = server.log.read_text().partition("Ready at")[2].split("\n")
    return [line for line in map(json.loads, lines) if fields.items() <= line.items()]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
