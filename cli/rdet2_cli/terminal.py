"""Output for people. File and class names are printed as text, never read as markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from rdet2_training.data.dataset import Dataset

results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
status = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

PROBLEMS_SHOWN = 10


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    results.print(table)


def report_problems(dataset: "Dataset") -> None:
    for file, message in dataset.problems[:PROBLEMS_SHOWN]:
        status.print(f"warning: {file}: {message}")
    if len(dataset.problems) > PROBLEMS_SHOWN:
        status.print(f"warning: {len(dataset.problems)} problems in all; `rdet2 check` lists them")
    for note in dataset.notes:
        status.print(f"note: {note}")
