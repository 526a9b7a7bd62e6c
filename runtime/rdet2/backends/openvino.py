"""OpenVINO on the CPU."""

import threading
from collections.abc import Sequence

import openvino as ov
from openvino import passes

from rdet2.backends.base import Backend, Options
from rdet2.bundle import Bundle
from rdet2.canvas import Canvas, stack
from rdet2.detections import Outputs
from rdet2.layout import WEIGHTS

LIGHT = 32 * 2**20  # bytes of weights

Shape = tuple[int, ...] | None  # of the pixels; None leaves it free


def load(bundle: Bundle, options: Options) -> Backend:
    in_streams = options.concurrent and not options.max_batch  # parallel streams of one image beat batches
    programs = Programs(bundle, "THROUGHPUT" if in_streams else "LATENCY", fix_shapes=in_streams)
    probe = bundle.manifest.preprocessing.prepare(bundle.probe)
    streams = programs.compiled(programs.shape_for([probe])).get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    runners = [Stream(programs) for _ in range(streams)]
    return Backend("openvino", "cpu", bundle.graph("cpu").precision, options.max_batch or 1, runners)


class Programs:
    """The graph, compiled when first needed.

    A program for one fixed canvas runs a light model a fifth faster, but holds its own copy of the weights and takes
    a moment to compile. So that is for light models under load; all else shares one program with free shapes.
    """

    def __init__(self, bundle: Bundle, hint: str, fix_shapes: bool) -> None:
        self._core, self._lock = ov.Core(), threading.Lock()
        self._settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes bf16 on newer CPUs
            "PERFORMANCE_HINT": hint,
            "ENABLE_CPU_PINNING": False,  # decoding shares these cores
        }
        self._fix_shapes = fix_shapes and (bundle.folder / WEIGHTS).stat().st_size <= LIGHT
        self._graph = self._core.read_model(bundle.folder / bundle.graph("cpu").file)
        manager = passes.Manager()
        manager.register_pass(passes.ConstantFolding())  # evaluate the fold once, for all programs
        manager.run_passes(self._graph)
        self._compiled: dict[Shape, ov.CompiledModel] = {}

    def shape_for(self, canvases: Sequence[Canvas]) -> Shape:
        return (1, *canvases[0].pixels.shape) if self._fix_shapes and len(canvases) == 1 else None

    def compiled(self, shape: Shape) -> ov.CompiledModel:
        with self._lock:
            if shape not in self._compiled:
                graph = self._graph.clone()
                if shape:
                    graph.reshape({"pixels": shape, "sizes": (1, 2)})
                self._compiled[shape] = self._core.compile_model(graph, "CPU", self._settings)
            return self._compiled[shape]


class Stream:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._requests: dict[Shape, ov.InferRequest] = {}

    def __call__(self, canvases: Sequence[Canvas]) -> Outputs:
        if (shape := self._programs.shape_for(canvases)) not in self._requests:
            self._requests[shape] = self._programs.compiled(shape).create_infer_request()
        return Outputs(*self._requests[shape].infer(stack(canvases), share_inputs=True).to_tuple())
