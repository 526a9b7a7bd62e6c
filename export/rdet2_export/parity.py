"""The gate that every graph must pass before its bundle is written."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from rdet2.agreement import TOLERANCES, agreement, rows
from rdet2.backends import gpu
from rdet2.backends.base import Options, Runner, cores
from rdet2.bundle import Bundle
from rdet2.canvas import Canvas, stack
from rdet2.errors import Rdet2Error, needs_extra
from rdet2.manifest import INPUTS, Graph, Parity
from rdet2_training.models.base import DetectionModel


def check_parity(model: DetectionModel, bundle: Bundle, batches: Sequence[Sequence[Canvas]]) -> list[Parity]:
    """Compares each slot of each batch with the unfolded model on that image alone, before the score floor."""
    expected = [[rows(model.predict([canvas]), 0) for canvas in batch] for batch in batches]
    sizes, results = tuple(sorted({len(batch) for batch in batches})), []
    for graph in bundle.manifest.graphs:
        tolerance = TOLERANCES[graph.precision]
        for runtime, run in _runners(model, bundle, graph):
            shares = [
                agreement(wanted, rows(outputs, slot), tolerance)
                for outputs, wanted_rows in zip(map(run, batches), expected, strict=True)
                for slot, wanted in enumerate(wanted_rows)
            ]
            if (worst := min(shares)) < tolerance.least_agreement:
                raise Rdet2Error(
                    f"{graph.file} fails the parity gate on {runtime}: {worst:.0%} of one image's detections match "
                    f"PyTorch's, and {graph.precision} needs {tolerance.least_agreement:.0%}. No bundle was written"
                )
            results.append(
                Parity(
                    file=graph.file, runtime=runtime, images=len(shares), batch_sizes=sizes, agreement=round(worst, 4)
                )
            )
    return results


def _runners(model: DetectionModel, bundle: Bundle, graph: Graph) -> Iterator[tuple[str, Runner]]:
    with needs_extra("cpu", "the parity gate"):
        from rdet2.backends import onnxruntime

    session = onnxruntime.open_session(bundle.folder / graph.file, "CPUExecutionProvider", cores())
    if graph.target == "tensorrt":
        yield (
            "onnxruntime",
            gpu.exact(
                lambda batch: session.run(gpu.OUTPUTS, dict(zip(INPUTS, stack(batch), strict=True))), model.predict
            ),
        )
        return
    yield "onnxruntime", partial(onnxruntime.run, session)
    if find_spec("openvino"):
        yield "openvino", import_module("rdet2.backends.openvino").load(bundle, Options()).run
