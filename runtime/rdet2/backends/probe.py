"""The check that every back end passes before it answers anyone."""

import numpy as np

from rdet2.agreement import TOLERANCES, agreement, rows
from rdet2.backends.base import Backend
from rdet2.bundle import Bundle
from rdet2.errors import Rdet2Error
from rdet2.parallel import map_ahead


def check_probe(bundle: Bundle, backend: Backend) -> None:
    """Every runner must find on the probe image what PyTorch found. This is also its warm-up."""
    canvas, tolerance = bundle.manifest.preprocessing.prepare(bundle.probe), TOLERANCES[backend.precision]
    runners = dict.fromkeys(backend.runners)
    for outputs in map_ahead(lambda runner: runner([canvas]), runners, len(runners)):
        share = agreement(np.array(bundle.manifest.probe), rows(outputs, 0), tolerance)
        if share < tolerance.least_agreement:
            raise Rdet2Error(
                f"{backend.name} on {backend.device} gives wrong answers for {bundle.folder} "
                f"({share:.0%} agreement on its probe image): try another --backend"
            )
