"""Fills the runtime's `rdet2.toolchain` entry point."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rdet2.backends.base import Backend, Options
from rdet2.bundle import Bundle
from rdet2.layout import MANIFEST
from rdet2.manifest import Precision, Target
from rdet2_export.bundling import check_exportable, describe, export_bundle
from rdet2_export.torch_backend import torch_backend
from rdet2_training.checkpoint import load_checkpoint
from rdet2_training.importers.graft import import_model

__all__ = ["export", "import_model", "open_in_torch"]


def export(checkpoint: Path, out: Path, targets: Sequence[Target], precision: Precision) -> None:
    check_exportable(checkpoint)
    logging.getLogger("rdet2").info("Exporting %s; later starts will use the cached result", checkpoint)
    export_bundle(checkpoint, out, targets, precision)


def open_in_torch(folder: Path, options: Options) -> tuple[Bundle, Backend]:
    bundle = Bundle.open(folder) if (folder / MANIFEST).exists() else None
    checkpoint, model = load_checkpoint(folder)
    bundle = bundle or Bundle(folder, *describe(checkpoint, model))
    return bundle, torch_backend(model, options, capturable=checkpoint.model.exportable)
