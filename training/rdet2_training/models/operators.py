"""The two operators whose fastest form depends on where they run. Export subclasses these for each target."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms


class Operators:
    def weighted_gather(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Σₜ weights[n, t] · table[rows[n, t]]: [P, C], [N, T] and [N, T] → [N, C]."""
        return F.embedding_bag(rows, table, per_sample_weights=weights.to(table.dtype), mode="sum")

    def nms(self, boxes: Tensor, scores: Tensor, groups: Tensor, group_count: int, iou: float, limit: int) -> Tensor:
        """Greedy NMS within each row's groups: `scores` [M, N] again, with 0 for the boxes suppressed.

        Rows are sorted by falling score, except that absent boxes score 0 wherever they stand.
        Only a row's best `limit` survivors will be used, so a lowering may stop there.
        """
        groups = groups + group_count * torch.arange(len(scores), device=scores.device)[:, None]
        present = scores.flatten().nonzero()[:, 0]
        kept = present[
            batched_nms(boxes.flatten(0, 1)[present], scores.flatten()[present], groups.flatten()[present], iou)
        ]
        return scores * torch.zeros_like(scores).flatten().index_fill(0, kept, 1).view_as(scores)


EAGER = Operators()
