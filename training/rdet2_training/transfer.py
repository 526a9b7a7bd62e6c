"""Starts a model from a trained one with other classes or another head."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rdet2.schema import Category
from rdet2_training.models.base import DetectionModel
from rdet2_training.tree.head import Leaves


@torch.no_grad()
def transfer(
    source: DetectionModel, known: Sequence[Category], model: DetectionModel, classes: Sequence[Category]
) -> list[str]:
    """Copy every weight that fits into `model`, and return the classes whose rows were kept.

    From a plain head this is the graft: equal leaves agree under any routing, and new masks start at 1,
    so the tree gives the plain head's outputs.
    """
    theirs, ours = source.state_dict(), model.state_dict()
    for name, tensor in ours.items():
        if name in theirs and theirs[name].shape == tensor.shape and "_leaves." not in name:
            tensor.copy_(theirs[name])

    positions = {category.name.casefold(): position for position, category in enumerate(known)}
    rows = {new: positions[key] for new, each in enumerate(classes) if (key := each.name.casefold()) in positions}
    if source.head.class_leaves.in_features != model.head.class_leaves.in_features:
        return []
    for old, new in zip(_rows(source.head.class_leaves, 1), _rows(model.head.class_leaves, 1), strict=True):
        for row, old_row in (rows | {-1: -1}).items():  # -1: the background
            new[:, row] = old[: len(new), old_row]
    for old, new in zip(_rows(source.head.box_leaves, 4), _rows(model.head.box_leaves, 4), strict=True):
        new[:] = old[: len(new)].mean(1, keepdim=True)  # the average box regressor suits a new class
        if min(old.shape[1], new.shape[1]) > 1:
            new[:, list(rows)] = old[: len(new), list(rows.values())]
    return [classes[row].name for row in rows]


def _rows(leaves: Leaves, size: int) -> list[Tensor]:
    """Views of the weights and the biases as [leaves, classes, size, ...]."""
    return [tensor.unflatten(0, (leaves.count, -1, size)) for tensor in (leaves.weight, leaves.bias)]
