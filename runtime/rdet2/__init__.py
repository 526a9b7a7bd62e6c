"""Run R(Det)² detectors. This package needs no torch."""

import os
import sys

# rdet2 sends nothing anywhere, but these dependencies would. Each reads its switch when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # OpenVINO then uses its silent stub

from rdet2.detections import Detections
from rdet2.detector import Detector
from rdet2.errors import ImageError, Rdet2Error

__all__ = ["Detections", "Detector", "ImageError", "Rdet2Error"]
