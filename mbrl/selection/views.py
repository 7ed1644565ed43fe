"""A ranking of policies, as a table and as plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mbrl.runs.figures import Bar, Figure, Line, Panel
from mbrl.selection.scoring import CHECK_EVERY, Outcome
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.text import cell_text, figures_table

_PLOTTED_COLUMNS = 4
_PLOTTED_POINTS = 200
_PLOTTED_COURSES = 6
_COLUMNS = {
    "name": ("Candidate", ""),
    "updates": ("Updates", ","),
    "estimated_return": ("Model return", ".5g"),
    "score": ("Cautious", ".5g"),
    "outside_data": ("Outside data", ".0%"),
    "actuator_travel": ("Travel", ".2g"),
    "fqe_value": ("FQE value", ".4g"),
    "real_return": ("Real return", ".5g"),
    "real_episodes": ("Episodes", ","),
}

Rows = Sequence[Mapping[str, Any]]


def ranking_cells(rows: Rows) -> list[list[str]]:
    """The header, then each row's text."""
    columns = {key: column for key, column in _COLUMNS.items() if any(key in row for row in rows)}
    return [[heading for heading, _ in columns.values()]] + [
        ["-" if row.get(key) is None else cell_text(format(row[key], style)) for key, (_, style) in columns.items()]
        for row in rows
    ]


def ranking_table(rows: Rows) -> str:
    marks = ["", *("  <- chosen" if row.get("chosen") else "  dropped" * row.get("dropped", False) for row in rows)]
    return "\n".join(map(str.__add__, figures_table(ranking_cells(rows)), marks))


def ranking_figure(names: Sequence[str], outcome: Outcome, spaces: Spaces) -> Figure:
    """Each policy's return in the model, with the members' range, and the best ones' course from one shared start."""
    by_member = outcome.returns.mean(2).tolist()
    bars = [Bar(name, float(np.mean(own)), min(own), max(own)) for name, own in zip(names, by_member, strict=True)]
    panels = [Panel("Return in the model", "", "", bars=bars)]
    stride = -(-outcome.trajectory.shape[1] // _PLOTTED_POINTS)
    courses = outcome.trajectory[:, ::stride].numpy()
    steps = CHECK_EVERY * stride * np.arange(courses.shape[1])
    best = sorted(outcome.cautious_returns.mean((1, 2)).argsort(descending=True)[:_PLOTTED_COURSES].tolist())
    for column in spaces.columns("state")[: _PLOTTED_COLUMNS - 1]:
        lines = [Line(names[index], steps, courses[index, :, column]) for index in best]
        panels.append(Panel(f"Simulated {spaces.observation_names[column]}", "step", "", lines))
    return Figure(panels)
