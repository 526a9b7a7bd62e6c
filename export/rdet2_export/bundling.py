"""Writes a bundle: the checkpoint, a graph for each target, and the manifest."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from rdet2 import atomic
from rdet2.agreement import rows
from rdet2.bundle import Bundle, file_hash
from rdet2.errors import Rdet2Error
from rdet2.layout import CARD, CONFIG, MANIFEST, PROBE, WEIGHTS
from rdet2.manifest import Graph, Limits, Manifest, Precision, Target
from rdet2_export.graphs import trace
from rdet2_export.parity import check_parity
from rdet2_export.probes import probe_batches, probe_image
from rdet2_export.weights import link_weights
from rdet2_training.checkpoint import Checkpoint, load_checkpoint
from rdet2_training.models.base import DetectionModel


def export_bundle(
    source: Path,
    out: Path,
    targets: Sequence[Target] = ("cpu", "tensorrt"),
    precision: Precision = "fp32",
    check_images: Sequence[Path] = (),
) -> Manifest:
    """`out` appears whole, and only once every graph has passed the parity gate."""
    if atomic.is_occupied(out):
        raise Rdet2Error(f"{out} is not empty: remove it, or choose another --out")
    with atomic.new_folder(out) as folder:
        # Work from the copy: a run that is still training may replace the original.
        Checkpoint.read(source)
        for name in (CONFIG, WEIGHTS, *[CARD] * (source / CARD).exists()):
            shutil.copyfile(source / name, folder / name)
        checkpoint, model = load_checkpoint(folder)
        batches = probe_batches(checkpoint.model.input, check_images)
        manifest, probe = describe(checkpoint, model)
        (folder / PROBE).write_bytes(probe)

        graphs = []
        for target in targets:
            own: Precision = "fp32" if target == "cpu" else precision  # CPUs gain nothing from fp16
            graphs.append(Graph(target=target, precision=own, file=f"{target}.{own}.onnx"))
            graph = trace(model, target, own)
            link_weights(graph, folder / WEIGHTS)
            (folder / graphs[-1].file).write_bytes(graph.SerializeToString())

        hashes = {name: file_hash(folder / name) for name in (CONFIG, WEIGHTS, PROBE, *(each.file for each in graphs))}
        manifest = manifest.model_copy(update={"graphs": tuple(graphs), "hashes": hashes})
        parity = check_parity(model, Bundle(folder, manifest, probe), batches)
        manifest = manifest.model_copy(update={"parity": tuple(parity)})
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
    return manifest


def describe(checkpoint: Checkpoint, model: DetectionModel) -> tuple[Manifest, bytes]:
    """A manifest with no graphs yet, and its probe image."""
    preprocessing, output = checkpoint.model.input, checkpoint.model.output
    probe = probe_image(preprocessing.resized((400, 300)), seed=0)
    found = rows(model.predict([preprocessing.prepare(probe)]), 0).tolist()
    manifest = Manifest(
        classes=checkpoint.classes,
        preprocessing=preprocessing,
        limits=Limits(max_detections=output.max_detections, score_floor=output.score_floor),
        hashes={},
        probe=[[float(f"{value:.6g}") for value in row] for row in found],  # type: ignore[arg-type]
    )
    return manifest, probe
