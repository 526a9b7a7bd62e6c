"""ONNX Runtime on the CPU."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime as ort

from rdet2.backends.base import Backend, Options, cores
from rdet2.bundle import Bundle
from rdet2.canvas import Canvas, stack
from rdet2.detections import Outputs
from rdet2.manifest import INPUTS


def load(bundle: Bundle, options: Options) -> Backend:
    graph = bundle.graph("cpu")
    streams = cores() if options.concurrent and not options.max_batch else 1
    session = open_session(bundle.folder / graph.file, "CPUExecutionProvider", threads=cores() // streams)
    return Backend("onnxruntime", "cpu", graph.precision, options.max_batch or 1, [partial(run, session)] * streams)


def open_session(graph: Path, provider: str | tuple[str, dict[str, Any]], threads: int) -> ort.InferenceSession:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3  # errors only
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding shares these cores
    return ort.InferenceSession(graph, settings, providers=[provider], enable_fallback=False)


def run(session: ort.InferenceSession, canvases: Sequence[Canvas]) -> Outputs:
    return Outputs(*session.run(Outputs._fields, dict(zip(INPUTS, stack(canvases), strict=True))))
