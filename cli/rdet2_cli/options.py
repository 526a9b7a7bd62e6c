"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

MODELS = "coco, aquarium, hf://owner/name, or a run, checkpoint or bundle folder"

Model = Annotated[str, Argument(metavar="MODEL", help=f"{MODELS}.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A COCO, VOC or YOLO folder, a data.yaml or a COCO JSON file.")]
Json = Annotated[bool, Option("--json", help="Print JSON only.")]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="[default: auto]")]
Backend = Annotated[
    Literal["auto", "openvino", "onnxruntime", "tensorrt", "torch"] | None,
    Option(help="auto, the default, takes the fastest one installed."),
]
