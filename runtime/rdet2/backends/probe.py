"""The check that every back end passes before it answers anyone."""

import numpy as np

from rdet2.agreement import TOLERANCES, agreement, rows
from rdet2.backends.base import Backend
from rdet2.bundle import Bundle
from rdet2.errors import Rdet2Error


def check_probe(bundle: Bundle, backend: Backend) -> None:
    """Every runner must find on the probe image what PyTorch found. This is also its warm-up."""
    canvas, tolerance = bundle.manifest.preprocessing.prepare(bundle.probe), TOLERANCES[backend.precision]
    for runner in dict.fromkeys(backend.runners):
        share = agreement(np.array(bundle.manifest.probe), rows(runner([canvas]), 0), tolerance)
        if share < tolerance.least_agreement:
            raise Rdet2Error(
                f"{backend.name} on {backend.device} gives wrong answers for {bundle.folder} "
                f"({share:.0%} agreement on its probe image): try another --backend"
            )
