"""A sweep's ranking: its metrics, table and plot."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mbrl.runs.figures import Bar, Figure, Panel
from mbrl.sweeps.points import Point, label
from mbrl.sweeps.statistics import bootstrap_interval, interquartile_mean
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.text import brief, figures_table

_SHOWN_POINTS = 30
_MEASURES = {
    "mean_return": "return in the environment",
    "cautious_return": "cautious return in the model",
    "one_step_nmse": "held-out one-step error",
}


@dataclass
class Trial:
    folder: str  # within --out
    point: Point
    seed: int
    score: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Sweep:
    metrics: dict[str, Any]
    path: Path | None = None

    def __repr__(self) -> str:
        return brief(self, best=self.best, trials=len(self.metrics["trials"]), path=self.path)

    @property
    def best(self) -> dict[str, Any]:
        """The best point's settings."""
        return self.metrics["ranking"][0]["settings"]

    @property
    def best_folder(self) -> Path | None:
        """The policy or model of the best point's best seed."""
        return self.path and self.path / self.metrics["best_trial"]

    def summary(self) -> str:
        ranking = self.metrics["ranking"]
        shown = ranking[:_SHOWN_POINTS]
        cells = [["settings", "IQM", "95% interval", "seeds"]]
        for row in shown:
            iqm = "failed" if row["iqm"] is None else f"{row['iqm']:.5g}"
            interval = "{:.5g} to {:.5g}".format(*row["ci95"]) if row["ci95"] else "-"
            failed = f" ({row['failed']} failed)" if row["failed"] else ""
            cells.append([row["label"], iqm, interval, f"{len(row['scores'])}{failed}"])
        lines = [f"Interquartile mean over seeds of the {_MEASURES[self.metrics['measure']]}:", *figures_table(cells)]
        if len(ranking) > len(shown):
            lines.append(f"… and {len(ranking) - len(shown)} more.")
        if len(ranking[0]["scores"]) < 5:
            lines.append("With fewer than 5 seeds, the intervals are too narrow.")
        if self.metrics["failed"]:
            lines.append(f"{self.metrics['failed']} trials failed. The same command tries them again.")
        return "\n".join(lines)


def rank(trials: Iterable[Trial], measure: str, sign: int) -> dict[str, Any]:
    """Best first. A point with failed seeds ranks below those without, since its surviving seeds flatter it."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(label(trial.point), []).append(trial)
    rows = sorted(map(_row, groups.values()), key=lambda row: (row["failed"], -sign * (row["iqm"] or 0)))
    ordered = [trial for row in rows for trial in groups[row["label"]]]
    if rows[0]["iqm"] is None:
        raise MbrlError(f"Every trial failed. The first said: {ordered[0].error}")
    finished = [trial for trial in groups[rows[0]["label"]] if trial.score is not None]
    return {
        "measure": measure,
        "best_iqm": rows[0]["iqm"],
        "best_trial": max(finished, key=lambda trial: sign * (trial.score or 0)).folder,
        "failed": sum(row["failed"] for row in rows),
        "ranking": rows,
        "trials": ordered,
    }


def _row(trials: list[Trial]) -> dict[str, Any]:
    scores = [trial.score for trial in trials if trial.score is not None]
    return {
        "label": label(trials[0].point),
        "settings": trials[0].point,
        "iqm": float(interquartile_mean(scores)) if scores else None,
        "ci95": bootstrap_interval(scores),
        "scores": scores,
        "failed": len(trials) - len(scores),
    }


def ranking_figure(metrics: dict[str, Any]) -> Figure:
    bars = [Bar(row["label"], row["iqm"], *(row["ci95"] or ())) for row in metrics["ranking"][:_SHOWN_POINTS]]
    return Figure([Panel("Interquartile mean and 95% interval", _MEASURES[metrics["measure"]], bars=bars)], columns=1)


def write_table(path: Path, metrics: dict[str, Any]) -> None:
    """Labels start with a setting's name, so a spreadsheet cannot take one for a formula."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["settings", "iqm", "low", "high", "seeds", "failed"])
        for row in metrics["ranking"]:
            table.writerow([row["label"], row["iqm"], *(row["ci95"] or ("", "")), len(row["scores"]), row["failed"]])
