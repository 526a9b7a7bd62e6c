"""Writes a bundle: the checkpoint, a graph for each target, and the manifest."""

import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from rdet2 import atomic
from rdet2.agreement import rows
from rdet2.backends import engines
from rdet2.backends.base import GPU_BATCH
from rdet2.backends.choice import gpu_count
from rdet2.bundle import Bundle, file_hash
from rdet2.errors import NotExportableError, Rdet2Error
from rdet2.layout import CARD, CONFIG, MANIFEST, PROBE, WEIGHTS
from rdet2.manifest import Graph, Limits, Manifest, Precision, Target
from rdet2_export.graphs import trace
from rdet2_export.parity import check_parity
from rdet2_export.probes import prepare, probe_batches, probe_image, real_batches
from rdet2_export.quantisation import calibrate, hold_out
from rdet2_export.weights import link_weights
from rdet2_training.card import model_card
from rdet2_training.checkpoint import Checkpoint, load_checkpoint
from rdet2_training.models.base import DetectionModel


def export_bundle(
    source: Path,
    out: Path,
    targets: Sequence[Target] = ("cpu", "tensorrt"),
    precision: Precision = "fp32",
    check_images: Sequence[Path] = (),
    calibration_images: Sequence[Path] = (),
    build_engine: bool = False,
    foreign_weights: Path | None = None,
) -> Manifest:
    """`out` appears whole, and only once every graph has passed the parity gate.

    CPUs gain nothing from fp16, so their graph is then fp32.
    `foreign_weights` is another library's file of the same tensors, which the bundle then holds for its checkpoint.
    """
    atomic.refuse_occupied(out)
    if build_engine:
        engines.library()  # fail before the slow part
    if precision == "int8":
        calibration_images, check_images = hold_out(calibration_images, check_images)
    check_exportable(source)

    with atomic.new_folder(out) as folder:
        for name in (CONFIG, WEIGHTS):  # work from a copy: a run that is still training may replace the original
            shutil.copyfile(source / name, folder / name)
        checkpoint, model = load_checkpoint(folder)
        if foreign_weights:
            shutil.copyfile(foreign_weights, folder / WEIGHTS)
            (folder / CONFIG).unlink()
        manifest, probe = describe(checkpoint, model)
        (folder / PROBE).write_bytes(probe)
        preprocessing = checkpoint.model.input
        generated, real = probe_batches(preprocessing), real_batches(preprocessing, check_images)
        calibration = [prepare(preprocessing, path) for path in calibration_images]
        scales = calibrate(model, calibration, targets) if precision == "int8" else {}

        graphs = []
        for target in targets:
            own: Precision = "fp32" if (target, precision) == ("cpu", "fp16") else precision
            graphs.append(Graph(target=target, precision=own, file=f"{target}.{own}.onnx"))
            graph = trace(model, target, own, scales.get(target, {}))
            link_weights(graph, folder / WEIGHTS)
            (folder / graphs[-1].file).write_bytes(graph.SerializeToString())

        hashes = {file.name: file_hash(file) for file in sorted(folder.iterdir())}
        bundle = Bundle(folder, manifest.model_copy(update={"graphs": tuple(graphs), "hashes": hashes}), probe)
        manifest = bundle.manifest.model_copy(update={"parity": tuple(check_parity(model, bundle, generated, real))})
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
        card = source / CARD
        (folder / CARD).write_bytes(card.read_bytes() if card.exists() else model_card(checkpoint).encode())
        if build_engine:
            _build_engine(bundle)
    return manifest


def check_exportable(source: Path) -> None:
    """Also reports a damaged config under the name that the user knows, before any copy is made."""
    config = Checkpoint.read(source).model
    if not config.exportable:
        raise NotExportableError(
            f"{source} is of the {config.family} family, which has no ONNX form: serve it as it is, on --backend torch"
        )


def _build_engine(bundle: Bundle) -> None:
    gpu_name = import_module("rdet2.backends.cuda").use_device(0) if gpu_count() else ""
    if not gpu_name and engines.library()[0].__name__ == "tensorrt":
        raise Rdet2Error("TensorRT builds only on an NVIDIA GPU: use --format onnx, and the server will build there")
    engines.in_bundle(bundle, engines.key(bundle, gpu_name, GPU_BATCH)).write_bytes(engines.build(bundle, GPU_BATCH))


def describe(checkpoint: Checkpoint, model: DetectionModel) -> tuple[Manifest, bytes]:
    """A manifest with no graphs yet, and its probe image."""
    preprocessing, output = checkpoint.model.input, checkpoint.model.output
    probe = probe_image(preprocessing.resized((400, 300)), seed=0)
    found = rows(model.predict([preprocessing.prepare(probe)]), 0).tolist()
    manifest = Manifest(
        classes=checkpoint.classes,
        preprocessing=preprocessing,
        limits=Limits(
            max_detections=output.max_detections,
            score_floor=output.score_floor,
            leaves=checkpoint.model.tree.leaf_count,
            proposals=model.proposal_count,
        ),
        hashes={},
        probe=[[float(f"{value:.6g}") for value in row] for row in found],  # type: ignore[arg-type]
    )
    return manifest, probe
