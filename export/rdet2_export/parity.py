"""The gate that every graph must pass before its bundle is written."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import fmean

from rdet2.agreement import TOLERANCES, agreement, rows
from rdet2.backends import gpu
from rdet2.backends.base import Options, Runner, cores
from rdet2.bundle import Bundle
from rdet2.canvas import Canvas
from rdet2.errors import Rdet2Error, needs_extra
from rdet2.manifest import Graph, Parity
from rdet2_training.models.base import DetectionModel

Batches = Sequence[Sequence[Canvas]]

LEAST_MEAN_AGREEMENT = 0.85  # over the real images; the bar that matters for int8, whose bar for one image is low


class Reference:
    """The unfolded model's rows for each image on its own, before the score floor."""

    def __init__(self, model: DetectionModel, batches: Batches) -> None:
        self.batches = batches
        self.expected = [[rows(model.predict([canvas]), 0) for canvas in batch] for batch in batches]

    def agreements(self, run: Runner, precision: str) -> list[float]:
        """One for each slot of each batch."""
        return [
            agreement(wanted, rows(outputs, slot), TOLERANCES[precision])
            for outputs, expected in zip(map(run, self.batches), self.expected, strict=True)
            for slot, wanted in enumerate(expected)
        ]


def check_parity(model: DetectionModel, bundle: Bundle, generated: Batches, real: Batches) -> list[Parity]:
    reference, results = Reference(model, [*generated, *real]), []
    sizes = tuple(sorted({len(batch) for batch in reference.batches}))
    for graph in bundle.manifest.graphs:
        for runtime, run in _runners(model, bundle, graph):
            shares = reference.agreements(run, graph.precision)
            for what, share, least in (
                ("one image's", min(shares), TOLERANCES[graph.precision].least_agreement),
                ("the real images'", fmean(shares[sum(map(len, generated)) :] or [1]), LEAST_MEAN_AGREEMENT),
            ):
                if share < least:
                    raise Rdet2Error(
                        f"{graph.file} fails the parity gate on {runtime}: {share:.0%} of {what} detections match "
                        f"PyTorch's, and {graph.precision} needs {least:.0%}. No bundle was written"
                    )
            worst = round(min(shares), 4)
            results.append(
                Parity(file=graph.file, runtime=runtime, images=len(shares), batch_sizes=sizes, agreement=worst)
            )
    return results


def _runners(model: DetectionModel, bundle: Bundle, graph: Graph) -> Iterator[tuple[str, Runner]]:
    with needs_extra("cpu", "the parity gate"):
        from rdet2.backends import onnxruntime

    session = onnxruntime.open_session(bundle.folder / graph.file, "CPUExecutionProvider", cores())
    if graph.target == "tensorrt":
        yield "onnxruntime", gpu.exact(onnxruntime.BoundSession(session, "cpu"), model.predict)
        return
    yield "onnxruntime", partial(onnxruntime.run, session)
    if find_spec("openvino"):
        yield "openvino", import_module("rdet2.backends.openvino").load(bundle, Options()).run
