"""One self-contained HTML page on a set of candidates, for `train-offline` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mbrl.runs.figures import Figure
from mbrl.runs.files import replace_bytes
from mbrl.runs.job import Destination, Input
from mbrl.runs.page import is_page, render_page
from mbrl.selection.views import Rows, ranking_cells
from mbrl_datasets.errors import MbrlError

_HEADINGS = {
    "real": "Real episodes",
    "candidates": "In the model",
    "true-curves": "True learning curves, which decided nothing",
    "fqe": "Second opinion",
    "curves": "Training curves",
}
_MEANINGS = {
    "estimated_return": "Model return is the mean over the ensemble, and is often too hopeful.",
    "score": "Cautious, which sets the rank, leaves out what was earned where the model has no grounds.",
    "outside_data": "Outside data is the share of simulated steps unlike any in the log.",
    "actuator_travel": "Travel is the actuators' mean move per step, as a share of their range.",
    "fqe_value": "FQE value is discounted, so only its order compares with the returns.",
    "real_return": "Real returns compare only between policies with the same number of episodes.",
}


class Report:
    """Made before the work, to refuse a bad path early. Like a plot, an earlier report is simply replaced."""

    def __init__(self, path: str | Path | None, command: str, others: Destination, inputs: Mapping[str, Input]) -> None:
        self._path, self._command = None if path is None else Path(path), command
        if self._path is None:
            return
        for taken in filter(None, [others.out, others.metrics, *(source.path for source in inputs.values())]):
            if self._path.resolve().is_relative_to(Path(taken).resolve()):
                raise MbrlError(f"--report {path} overlaps {taken}. Put the report elsewhere.")
        if self._path.exists() and not (self._path.is_file() and is_page(self._path, command)):
            raise MbrlError(f"{path} is not a report of `mbrl {command}`, so it is never replaced. Change --report.")

    def write(self, title: str, rows: Rows, findings: Sequence[str], figures: Mapping[str, Figure]) -> None:
        if self._path is not None:
            replace_bytes(self._path, render_report(self._command, title, rows, findings, figures).encode())


def render_report(command: str, title: str, rows: Rows, findings: Sequence[str], figures: Mapping[str, Figure]) -> str:
    """`findings` are sentences, the verdict first."""
    header, *cells = ranking_cells(rows)
    names = dict.fromkeys([*(name for name in _HEADINGS if name in figures), *figures])
    return render_page(
        "selection/report.html",
        command,
        title,
        findings=findings,
        header=header,
        rows=zip(rows, cells, strict=True),
        meanings=[meaning for key, meaning in _MEANINGS.items() if key in rows[0]],
        figures={_HEADINGS.get(name, name.capitalize()): figures[name] for name in names},
    )
