"""Networks may run in half precision; geometry and probabilities never do."""

import torch
from torch import Tensor


def full_precision(values: Tensor) -> Tensor:
    """At least fp32. In fp16, coordinates step by a whole pixel past 1024 and areas overflow past 256²."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
