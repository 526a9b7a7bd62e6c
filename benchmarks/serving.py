"""Images a second through HTTP, beside the same checkpoint in eager PyTorch, on the CPU.

    python benchmarks/serving.py MODEL DATA [--images N] [--rounds N]

Both sides start from the val split's encoded files and end with detections. Eager PyTorch pays for no HTTP, and runs
in three settings; our clients share the cores with our server. The sides take turns, and each ratio is
taken within one round.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch

from accuracy import detect_over_http
from harness import rate, serving
from rdet2 import Detections, sources
from rdet2.agreement import TOLERANCES, agreement
from rdet2.backends.base import cores
from rdet2_training.checkpoint import load_checkpoint
from rdet2_training.data.dataset import read_dataset
from rdet2_training.evaluation import evaluate

CLIENTS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    images = dataset.split("val")[: arguments.images]
    files = [image.path.read_bytes() for image in images]
    checkpoint, model = load_checkpoint(sources.locate_checkpoint(arguments.model))

    def eager(batch: list[bytes]) -> list[Detections]:
        canvases = [checkpoint.model.input.prepare(file) for file in batch]
        return Detections.from_outputs(model.predict(canvases), canvases, checkpoint.classes)

    shapes = [checkpoint.model.input.prepare(file).pixels.shape for file in files]
    groups = [[file for file, own in zip(files, shapes, strict=True) if own == shape] for shape in set(shapes)]

    def eager_rate(streams: int, batch_size: int) -> float:
        torch.set_num_threads(cores() // streams)
        batches = [group[start : start + batch_size] for group in groups for start in range(0, len(group), batch_size)]
        return rate([eager] * streams, batches, len(batches)) * len(files) / len(batches)

    started = time.perf_counter()
    with serving(arguments.model, "--device", "cpu") as server:
        print(f"ready in {time.perf_counter() - started:.1f} s")
        ours, theirs = [detect_over_http(server, file) for file in files], [eager([file])[0] for file in files]
        for name, found in (("rdet2", ours), ("eager", theirs)):
            print(f"{name}: AP {evaluate(images, dataset.classes, found).ap:.4f}")
        shares = [
            agreement(a.table(), b.table(), TOLERANCES["fp32"]) for a, b in zip(theirs, ours, strict=True) if a or b
        ]
        print(f"same detections: mean {statistics.mean(shares):.2%}, worst image {min(shares):.2%}")

        settings = {"one at a time": (1, 1), "a stream a core": (cores(), 1), "batches of 4": (1, 4)}
        rounds = []
        for _ in range(arguments.rounds):
            served = rate([server.client() for _ in range(CLIENTS)], files, len(files))
            peers = {name: round(eager_rate(*setting), 2) for name, setting in settings.items()}
            rounds.append((served, peers))
            print(f"HTTP {served:.2f} images/s; eager {peers}")
        for name in settings:
            print(
                f"median ratio to eager, {name}: {statistics.median(ours / peers[name] for ours, peers in rounds):.2f}"
            )
        lone = 1000 / rate([server.client()], files, min(32, len(files)))
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1000
        print(f"a lone request {lone:.0f} ms; peak memory {peak:.0f} MB")


if __name__ == "__main__":
    main()
