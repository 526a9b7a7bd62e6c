import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rdet2_cli.options import MODELS, Backend, Device, Json


def detect(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Image files, folders or globs.")],
    model: Annotated[str | None, Option(help=f"{MODELS}.")] = None,
    threshold: Annotated[float, Option(min=0, max=1)] = 0.5,
    as_json: Json = False,
    out: Annotated[Path | None, Option(help="A folder for annotated copies of the images.")] = None,
    device: Device = None,
    backend: Backend = None,
) -> None:
    """Find objects in images. A bad file is reported, and the rest go on."""
    from rdet2 import Detector, ImageError, sources
    from rdet2.drawing import draw
    from rdet2.progress import progress_bar
    from rdet2_cli.inputs import image_files
    from rdet2_cli.terminal import status

    files, failed = image_files(inputs), False
    detector = Detector(
        model or sources.DEFAULT, device=device or "auto", backend=backend or "auto", concurrent=len(files) > 1
    )
    with progress_bar(status) as bar:
        for file, found in zip(bar.track(files, description=""), detector.detect_many(files, threshold), strict=True):
            if isinstance(found, ImageError):
                status.print(f"error: {file}: {found}")
                failed = True
                continue
            if as_json:
                print(json.dumps({"source": str(file), **found.to_reply(detector.name)}))
            else:
                counts = ", ".join(f"{count} {label}" for label, count in Counter(found.labels).most_common())
                print(f"{file}: {counts or 'nothing found'}")
            if out:
                draw(file, found).save(_unused_name(out, file.stem), quality=90)
    raise Exit(int(failed))


def _unused_name(folder: Path, stem: str) -> Path:
    """Nothing is overwritten: not an input, and not the copy of another input with the same name."""
    folder.mkdir(parents=True, exist_ok=True)
    path, number = folder / f"{stem}.jpg", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}-{number}.jpg"
    return path
