"""Points a graph at the checkpoint's weights file, so that a bundle stores its weights once.

ONNX can read a tensor from a range of bytes in another file, and safetensors keeps each tensor as one such range.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TYPES = {"F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16}


def link_weights(model: onnx.ModelProto, weights: Path) -> None:
    """Tensors are found by value, whatever they are called. Those that the file lacks stay in the graph."""
    ranges = _ranges(weights)
    casts = []
    for tensor in model.graph.initializer:
        if tensor.data_type != TensorProto.FLOAT or not (found := ranges.get(_digest(numpy_helper.to_array(tensor)))):
            continue
        tensor.data_type, offset, length = found
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": weights.name, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        if tensor.data_type != TensorProto.FLOAT:
            casts.append(helper.make_node("Cast", [f"{tensor.name}.stored"], [tensor.name], to=TensorProto.FLOAT))
            tensor.name += ".stored"
    nodes = [*casts, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _ranges(weights: Path) -> dict[bytes, tuple[int, int, int]]:
    """Each float tensor's ONNX type, offset and length, by the digest of its values."""
    content = memoryview(weights.read_bytes())
    body = 8 + int.from_bytes(content[:8], "little")
    ranges: dict[bytes, tuple[int, int, int]] = {}
    for entry in json.loads(bytes(content[8:body])).values():
        if kind := TYPES.get(entry.get("dtype")):
            start, end = (body + offset for offset in entry["data_offsets"])
            values = np.frombuffer(content[start:end], helper.tensor_dtype_to_np_dtype(kind))
            ranges[_digest(values)] = (kind, start, end - start)
    return ranges


def _digest(values: np.ndarray) -> bytes:
    return hashlib.sha256(values.astype(np.float32).tobytes()).digest()
