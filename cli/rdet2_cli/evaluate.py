from collections.abc import Iterator
from typing import Annotated

from typer import Option

from rdet2_cli.options import Backend, Data, Device, Json, Model


def evaluate(
    model: Model,
    data: Data,
    split: Annotated[str | None, Option(help="train, val or test. [default: val]")] = None,
    as_json: Json = False,
    device: Device = None,
    backend: Backend = None,
) -> None:
    """Measure COCO average precision, on the path that serving takes."""
    from rdet2 import Detections, Detector, ImageError
    from rdet2.errors import Rdet2Error, needs_extra
    from rdet2.progress import progress_bar
    from rdet2_cli.terminal import print_table, report_problems, status

    with needs_extra("train", "evaluation"):
        from rdet2_training import evaluation
        from rdet2_training.data.dataset import read_dataset

    dataset = read_dataset(data)
    report_problems(dataset)
    images = dataset.split(split or ("val" if "val" in dataset.splits else list(dataset.splits)[-1]))
    detector = Detector(model, device=device or "auto", backend=backend or "auto", concurrent=True)
    known = [category.name for category in detector.classes]
    unknown = [category.name for category in dataset.classes if category.name not in known]
    if len(unknown) == len(dataset.classes):
        raise Rdet2Error(f"{detector.name} knows none of the data's classes: it has {', '.join(known)}")
    if unknown:
        status.print(f"warning: {detector.name} does not know these classes, which score 0: {', '.join(unknown)}")

    def found() -> Iterator[Detections]:
        with progress_bar(status) as bar:
            results = detector.detect_many((image.path for image in images), threshold=0)
            for image, result in zip(bar.track(images, description=""), results, strict=True):
                if isinstance(result, ImageError):
                    raise Rdet2Error(f"{image.path}: {result}")
                yield result

    scores = evaluation.evaluate(images, dataset.classes, found())
    if as_json:
        print(scores.model_dump_json())
        return
    overall = {name.upper().replace("_", " "): value for name, value in scores if name != "per_class"}
    rows = [*overall.items(), *((f"  {name}", value) for name, value in scores.per_class.items())]
    print_table([f"{len(images)} images", ""], [(name, f"{value:.3f}") for name, value in rows if value is not None])
