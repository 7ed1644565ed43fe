"""Plain-text tables."""

from collections.abc import Mapping, Sequence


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
