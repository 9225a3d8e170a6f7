"""Tables and progress bars for the offline commands."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from refraction.model.values import printable


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    """The first columns hold text, and the others figures. No cell is read as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row))
    if table.row_count:
        console = Console()
        if not console.is_terminal:
            console.width = 200  # a pipe has no width to fold at
        console.print(table)
        console.print()
