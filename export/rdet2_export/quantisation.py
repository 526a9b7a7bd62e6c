"""int8 for the TensorRT graph: symmetric quantise/dequantise pairs around the convolutions that can bear them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rdet2.canvas import Canvas
from rdet2.errors import Rdet2Error
from rdet2_export.fold import fold
from rdet2_training.models.base import DetectionModel

LEVELS = 127
MOST_IMAGES = 64
MOST_NOISE = 0.04  # a layer whose output int8 would change by more than this share stays in fp16
NARROWEST = 32  # channels; narrower and grouped convolutions gain nothing from int8 cores


class Steps(NamedTuple):
    """What one int8 level is worth. TensorRT needs these as literals."""

    inputs: float
    weights: list[float]  # for each output channel


Scales = dict[str, Steps]  # by the layer's name in the folded model


def hold_out(images: Sequence[Path], check_images: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Images to calibrate on, and images for the gate, which calibration must not see."""
    held = list(check_images or images[::4][:8])
    rest = [image for image in images if image.resolve() not in {each.resolve() for each in held}]
    if len(rest) < 3:
        raise Rdet2Error("int8 needs --calibrate with at least 4 typical images, apart from any --check-images")
    return rest[:MOST_IMAGES], held


@torch.no_grad()
def calibrate(model: DetectionModel, canvases: Sequence[Canvas]) -> Scales:
    folded, peaks, noise = fold(model), dict[str, float](), dict[str, float]()

    def measure_peak(name: str, conv: nn.Conv2d, maps: Tensor, _: Tensor) -> None:
        peaks[name] = max(peaks.get(name, 1e-3), float(maps.abs().max()))

    def measure_noise(name: str, conv: nn.Conv2d, maps: Tensor, exact: Tensor) -> None:
        rounded = conv._conv_forward(
            _rounded(maps, peaks[name] / LEVELS),
            _rounded(conv.weight, _weight_steps(conv)[:, None, None, None]),
            conv.bias,
        )
        noise[name] = max(noise.get(name, 0), float((rounded - exact).norm() / exact.norm().clamp(min=1e-6)))

    _observe(folded, canvases, measure_peak)
    _observe(folded, canvases[:4], measure_noise)
    return {
        name: Steps(peaks[name] / LEVELS, _weight_steps(conv).tolist())
        for name, conv in folded.named_modules()
        if name in noise and noise[name] <= MOST_NOISE
    }


def quantise(folded: DetectionModel, scales: Scales) -> None:
    """For tracing only: the new layers emit ONNX operators and compute nothing."""
    for name, steps in scales.items():
        conv = folded.get_submodule(name)
        assert isinstance(conv, nn.Conv2d)
        folded.set_submodule(name, QuantisedConvolution(conv, steps))


class QuantisedConvolution(nn.Module):
    def __init__(self, conv: nn.Conv2d, steps: Steps) -> None:
        super().__init__()
        self.conv, self.steps = conv, steps

    def forward(self, maps: Tensor) -> Tensor:
        maps = _through_int8(maps, torch.tensor(self.steps.inputs, dtype=maps.dtype))
        weight = _through_int8(self.conv.weight, torch.tensor(self.steps.weights, dtype=maps.dtype))
        result: Tensor = self.conv._conv_forward(maps, weight, self.conv.bias)
        return result


def _through_int8(values: Tensor, step: Tensor) -> Tensor:
    zero = torch.zeros(step.shape, dtype=torch.int8)  # TensorRT takes no other zero point
    emit = partial(torch.onnx.ops.symbolic, attrs={"axis": 0}, shape=values.shape)
    return emit(
        "DequantizeLinear",
        (emit("QuantizeLinear", (values, step, zero), dtype=torch.int8), step, zero),
        dtype=values.dtype,
    )


def _weight_steps(conv: nn.Conv2d) -> Tensor:
    """One for each output channel; large enough to be a normal fp16 number."""
    return (conv.weight.abs().amax((1, 2, 3)) / LEVELS).clamp(min=1e-4)


def _rounded(values: Tensor, step: Tensor | float) -> Tensor:
    return (values / step).round().clamp(-LEVELS - 1, LEVELS) * step


def _observe(
    model: DetectionModel, canvases: Sequence[Canvas], look: Callable[[str, nn.Conv2d, Tensor, Tensor], None]
) -> None:
    def hook(name: str, conv: nn.Conv2d, inputs: Any, output: Tensor) -> None:
        look(name, conv, inputs[0], output)

    handles = [
        layer.register_forward_hook(partial(hook, name))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer.groups == 1
        and min(layer.in_channels, layer.out_channels) >= NARROWEST
    ]
    try:
        for canvas in canvases:
            model.predict([canvas])
    finally:
        for handle in handles:
            handle.remove()
