"""OpenVINO on the CPU."""

from collections.abc import Sequence

import openvino as ov

from rdet2.backends.base import Backend, Options
from rdet2.bundle import Bundle
from rdet2.canvas import Canvas, stack
from rdet2.detections import Outputs


def load(bundle: Bundle, options: Options) -> Backend:
    graph, core = bundle.graph("cpu"), ov.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes bf16 on newer CPUs
        "PERFORMANCE_HINT": "THROUGHPUT" if options.concurrent and not options.max_batch else "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(core.read_model(bundle.folder / graph.file), "CPU", settings)
    streams = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    runners = [Stream(compiled) for _ in range(streams)]
    return Backend("openvino", "cpu", graph.precision, options.max_batch or 1, runners)


class Stream:
    def __init__(self, compiled: ov.CompiledModel) -> None:
        self.request = compiled.create_infer_request()

    def __call__(self, canvases: Sequence[Canvas]) -> Outputs:
        return Outputs(*self.request.infer(stack(canvases), share_inputs=True).to_tuple())
