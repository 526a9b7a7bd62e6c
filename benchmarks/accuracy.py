"""A model's AP through HTTP.

python benchmarks/accuracy.py MODEL DATA SPLIT
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness import Server, serving
from rdet2 import Detections
from rdet2_training.data.dataset import Dataset, read_dataset
from rdet2_training.evaluation import Scores, evaluate


def detect_over_http(server: Server, image: bytes) -> Detections:
    reply = json.loads(server.client()(image, "?threshold=0"))
    boxes, scores, ids, labels = (
        [each[key] for each in reply["detections"]] for key in ("box", "score", "class_id", "label")
    )
    return Detections(
        np.reshape(boxes, (-1, 4)), np.array(scores), np.array(ids), labels, reply["width"], reply["height"]
    )


def scores_over_http(server: Server, dataset: Dataset, split: str) -> Scores:
    images = dataset.split(split)
    with ThreadPoolExecutor(4) as pool:
        return evaluate(
            images, dataset.classes, pool.map(lambda each: detect_over_http(server, each.path.read_bytes()), images)
        )


if __name__ == "__main__":
    model, data, split = sys.argv[1:]
    with serving(model) as running:
        print(scores_over_http(running, read_dataset(Path(data)), split).model_dump_json(indent=1))
