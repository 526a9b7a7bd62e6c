"""One CSV row for each detection."""

import csv
from collections.abc import Iterable
from pathlib import Path

from rdet2.results.stream import Result, Results, once_begun

COLUMNS = ("source", "frame", "time", "width", "height", "label", "class_id", "score", "x1", "y1", "x2", "y2")
FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(results: Iterable[Result], path: Path) -> Results:
    if not (begun := once_begun(results)):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:  # Excel needs the mark
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(COLUMNS)
        for result in begun:
            origin, found = result.picture.origin(), result.found
            where = _as_text(origin["source"]), origin.get("frame"), origin.get("time"), found.width, found.height
            table.writerows(
                (*where, _as_text(row["label"]), row["class_id"], row["score"], *row["box"]) for row in found.rows()
            )
            yield result


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not."""
    return f"'{name}" if name.lstrip().startswith(FORMULA_STARTS) else name
