"""What a model found: as a graph returns it, and as a user gets it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rdet2.canvas import Canvas
from rdet2.schema import Category


class Outputs(NamedTuple):
    """A graph's outputs for B images: D rows each, by falling score. Unused rows score 0."""

    boxes: NDArray[np.float32]  # [B, D, 4] x1, y1, x2, y2 on the canvas
    scores: NDArray[np.float32]  # [B, D]
    classes: NDArray[np.int32]  # [B, D] positions in the model's class list
    counts: NDArray[np.int32]  # [B] rows above the model's score floor
    leaves: NDArray[np.float32] | None = None  # [B, D, J, 7] as in `Detections`; the first exporter's graphs have none


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's objects, as aligned arrays sorted by falling score."""

    boxes: NDArray[np.float32]  # [N, 4] x1, y1, x2, y2 in pixels of the upright image
    scores: NDArray[np.float32]  # [N]
    class_ids: NDArray[np.int64]  # [N] the ids of the training data
    labels: list[str]
    width: int
    height: int
    # [N, J, 7] what each of the tree's leaves says: x1, y1, x2, y2, score, and its weights in the class and in the box
    leaves: NDArray[np.float32] | None = None

    @classmethod
    def from_outputs(cls, outputs: Outputs, canvases: Sequence[Canvas], classes: Sequence[Category]) -> list[Self]:
        found = []
        for slot, (canvas, boxes, scores, indices, count) in enumerate(zip(canvases, *outputs[:4], strict=True)):
            categories = [classes[index] for index in indices[:count].tolist()]
            ids = np.array([category.id for category in categories], np.int64)
            labels = [category.name for category in categories]
            leaves = None
            if outputs.leaves is not None:
                leaves = outputs.leaves[slot, :count].copy()
                leaves[..., :4] = canvas.to_original(leaves[..., :4])
            width, height = canvas.original_size
            found.append(cls(canvas.to_original(boxes[:count]), scores[:count], ids, labels, width, height, leaves))
        return found

    def __len__(self) -> int:
        return len(self.labels)

    def select(
        self, threshold: float = 0.0, classes: Sequence[str] | None = None, max_detections: int | None = None
    ) -> Self:
        """The best `max_detections` that score at least `threshold` and have one of these labels."""
        confident = np.flatnonzero(self.scores >= threshold).tolist()
        rows = [row for row in confident if classes is None or self.labels[row] in classes][:max_detections]
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            labels=[self.labels[row] for row in rows],
            leaves=None if self.leaves is None else self.leaves[rows],
        )

    def table(self) -> NDArray[np.float64]:
        """[N, 6] as x1, y1, x2, y2, score, class id."""
        return np.column_stack([self.boxes, self.scores, self.class_ids]).astype(np.float64)

    def to_reply(self, model: str, explain: bool = False) -> dict[str, Any]:
        """The JSON of `POST /detect`."""
        boxes = self.boxes.astype(np.float64).round(2).tolist()
        scores = self.scores.astype(np.float64).round(5).tolist()
        rows = zip(self.labels, self.class_ids.tolist(), scores, boxes, strict=True)
        detections = [{"label": label, "class_id": id_, "score": score, "box": box} for label, id_, score, box in rows]
        if explain and self.leaves is not None:
            for detection, leaves in zip(detections, self.leaves.astype(np.float64).round(5).tolist(), strict=True):
                detection["leaves"] = [
                    {"box": [round(edge, 2) for edge in box], "score": score, "class_weight": p, "box_weight": q}
                    for *box, score, p, q in leaves
                ]
        return {"model": model, "width": self.width, "height": self.height, "detections": detections}
