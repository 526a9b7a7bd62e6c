"""Resolves `auto`, and refuses what this machine cannot do."""

import ctypes
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec

from rdet2.backends.base import BackendName, Device, Options
from rdet2.errors import Rdet2Error

FASTEST_FIRST: tuple[tuple[BackendName, Device], ...] = (
    ("tensorrt", "cuda"),
    ("torch", "cuda"),
    ("onnxruntime", "cuda"),
    ("openvino", "cpu"),
    ("onnxruntime", "cpu"),
    ("torch", "cpu"),
)


def choose(options: Options) -> Options:
    return next(usable(options))


def usable(options: Options) -> Iterator[Options]:
    """Each way to meet `options` here, fastest first; at least one."""
    fitting = [
        (backend, device)
        for backend, device in FASTEST_FIRST
        if options.backend in ("auto", backend) and options.device in ("auto", device)
    ]
    if not fitting:
        raise Rdet2Error(f"there is no back end {options.backend!r} for device {options.device!r}")
    obstacles, found = [], False
    for backend, device in fitting:
        if (obstacle := _obstacle(backend, device)) is None:
            found = True
            yield options._replace(backend=backend, device=device)
        elif backend != "torch" or options.backend == "torch":  # advise the light install
            obstacles.append(obstacle)
    if not found:
        raise Rdet2Error(f"cannot run a model: {obstacles[-1]}")


def _obstacle(backend: BackendName, device: Device) -> str | None:
    if device == "cuda" and not gpu_count():
        return "no NVIDIA GPU or driver was found; use --device cpu"
    if backend == "tensorrt":
        present, extra = bool(find_spec("tensorrt") or find_spec("tensorrt_rtx")), "tensorrt"
    elif backend == "torch":
        present, extra = bool(find_spec("torch") and find_spec("timm")), "cpu,train"
        if present and device == "cuda" and not __import__("torch").cuda.is_available():
            return "this build of torch cannot use the GPU"
    elif device == "cuda":
        present, extra = any(distributions(name="onnxruntime-gpu")), "gpu"
    else:
        present, extra = bool(find_spec(backend)), "cpu"
    return None if present else f"{backend} is not installed for {device}; install rdet2 with its [{extra}] extra"


@cache
def gpu_count() -> int:
    """Asks the driver itself, so that no framework is loaded to find out."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
