"""Plain-text tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def cell_text(value: object) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    # A column name from a file must not drive the terminal.
    return "".join(character if character.isprintable() else "?" for character in text)


def labelled_lines(facts: Mapping[str, str]) -> str:
    return "\n".join(f"{label:<14}{text}" for label, text in facts.items())


def figures_table(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lines with each row's label on the left, and its figures aligned on the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, figures, widths)]) for label, *figures in cells]


def text_table(header: Sequence[str], rows: Sequence[Sequence[object]], shown: int = 60) -> str:
    cells = [list(header), *([cell_text(value) for value in row] for row in rows[:shown])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join(lines + [f"  and {len(rows) - shown:,} more"] * (len(rows) > shown))


def brief(owner: object, **facts: object) -> str:
    """A repr of one line. Facts that are None are left out."""
    shown = {
        name: str(value) if isinstance(value, Path) else value for name, value in facts.items() if value is not None
    }
    parts = (
        f"{name}={value:.5g}" if isinstance(value, float) else f"{name}={value!r}" for name, value in shown.items()
    )
    return f"{type(owner).__name__}({', '.join(parts)})"
