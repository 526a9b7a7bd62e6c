"""int8 for the TensorRT graph: symmetric quantise/dequantise pairs around the convolutions that can bear them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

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

Scales = dict[str, float]  # the step of each quantised layer's input, by its name in the folded model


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
    return {name: peak / LEVELS for name, peak in peaks.items() if noise[name] <= MOST_NOISE}


def quantise(folded: DetectionModel, scales: Scales) -> None:
    """For tracing only: the new layers emit ONNX operators and compute nothing."""
    for name, scale in scales.items():
        conv = folded.get_submodule(name)
        assert isinstance(conv, nn.Conv2d)
        folded.set_submodule(name, QuantisedConvolution(conv, scale))


class QuantisedConvolution(nn.Module):
    def __init__(self, conv: nn.Conv2d, scale: float) -> None:
        super().__init__()
        self.conv, self.scale = conv, scale

    def forward(self, maps: Tensor) -> Tensor:
        maps = _through_int8(maps, torch.tensor(self.scale, dtype=maps.dtype))
        weight = _through_int8(self.conv.weight, _weight_steps(self.conv))
        result: Tensor = self.conv._conv_forward(maps, weight, self.conv.bias)
        return result


def _through_int8(values: Tensor, step: Tensor) -> Tensor:
    zero = torch.zeros_like(step, dtype=torch.int8)  # TensorRT takes no other zero point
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
