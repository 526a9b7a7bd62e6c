"""Real engines, built with no GPU. A build proves operators, types and shapes; the parity gate proves the numbers."""

import shutil

import onnx
import pytest

import tiny
from rdet2 import Rdet2Error, sources
from rdet2.backends import engines
from rdet2.bundle import Bundle
from rdet2_export.bundling import export_bundle
from rdet2_training import presets

pytest.importorskip("tensorrt_rtx")

FORBIDDEN = {"NonMaxSuppression", "RoiAlign", "NonZero", "Loop", "If"}


def convolution_types(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert FORBIDDEN.isdisjoint(node.op_type for node in graph.node)
    assert [output.type.tensor_type.elem_type for output in graph.output[:2]] == [onnx.TensorProto.FLOAT] * 2
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    return {onnx.TensorProto.DataType.Name(types[node.output[0]]) for node in graph.node if node.op_type == "Conv"}


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_exports_and_builds_in_fp16(family, tmp_path):
    export_bundle(tiny.checkpoint(tmp_path / "source", family), tmp_path / "out", precision="fp16", build_engine=True)
    assert convolution_types(tmp_path / "out" / "tensorrt.fp16.onnx") == {"FLOAT16"}
    (engine,) = (tmp_path / "out").glob("*.engine")
    assert engine.stat().st_size > 100_000


@pytest.mark.slow
def test_the_papers_other_parts_build_too(tmp_path):
    parts = [*presets.CASCADE, *presets.LIBRA, presets.DCN, "model.rois.trunk=double-head", "model.tree.leaves=3"]
    source = tiny.checkpoint(tmp_path / "source", "two-stage", *parts)
    export_bundle(source, tmp_path / "out", ["tensorrt"], build_engine=True)
    assert convolution_types(tmp_path / "out" / "tensorrt.fp32.onnx") == {"FLOAT"}
    assert len(list((tmp_path / "out").glob("*.engine"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aquarium", "coco"])
def test_the_built_in_models_build(name):
    folder = sources.locate(name)
    assert len(engines.build(Bundle.open(folder), 8)) > (folder / "model.safetensors").stat().st_size / 4


@pytest.mark.slow
def test_int8_is_calibrated_gated_and_built(run, shapes, tmp_path):
    tiny.rdet2(
        "export", run, "--out", tmp_path, "--format", "tensorrt", "--precision", "int8", "--calibrate", shapes / "train"
    )
    nodes = onnx.load(tmp_path / "tensorrt.int8.onnx").graph.node
    assert sum(node.op_type == "QuantizeLinear" for node in nodes) >= 10
    assert len(list(tmp_path.glob("*.engine"))) == 1


def test_int8_without_images_is_refused(run, tmp_path):
    with pytest.raises(Rdet2Error, match="--calibrate"):
        export_bundle(run / "best", tmp_path, precision="int8")


def test_an_engine_is_built_once_and_rebuilt_when_stale(bundle, tmp_path, monkeypatch):
    """Only a GPU can load an engine, so here one counts as stale when it is cut short."""
    opened, builds, build = Bundle.open(shutil.copytree(bundle, tmp_path / "bundle")), [], engines.build
    assert convolution_types(opened.folder / "tensorrt.fp32.onnx") == {"FLOAT"}
    monkeypatch.setattr(engines, "build", lambda *arguments: builds.append(build(*arguments)) or builds[-1])

    def load(engine):
        if engine not in builds:
            raise engines.StaleEngineError("cut short")
        return engine

    engine, key = engines.load_or_build(opened, "a GPU", 2, load), engines.key(opened, "a GPU", 2)
    assert (engines.load_or_build(opened, "a GPU", 2, load), len(builds)) == (engine, 1)
    for path in (engines.in_bundle(opened, key), engines.entry("engines", key)):
        path.write_bytes(engine[:1000])
    assert (engines.load_or_build(opened, "a GPU", 2, load), len(builds)) == (builds[-1], 2)
