"""One trial: train with one point and seed, then score. It carries all it needs, so it can run on any worker."""

import contextlib
import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mbrl.api.evaluate import evaluate
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.api.train_offline import train_offline
from mbrl.api.train_online import train_online
from mbrl.dynamics.model import Model
from mbrl.runs.files import read_files
from mbrl.runs.recorder import Message, capturing
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError


@dataclass(frozen=True)
class Shared:
    """What all trials of a sweep have in common."""

    command: str
    dataset: Dataset | None
    model: Model | None
    env: str | None
    scoring: dict[str, Any]  # settings of `evaluate`

    @property
    def measure(self) -> str:
        if self.command == "fit-dynamics":
            return "one_step_nmse"
        return "mean_return" if self.env else "cautious_return"

    @property
    def sign(self) -> int:
        """Times a score, gives a number for which higher is better."""
        return -1 if self.command == "fit-dynamics" else 1


@dataclass(frozen=True)
class Outcome:
    score: float | None = None
    error: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)  # for MLflow


def run_trial(shared: Shared, settings: dict[str, Any], folder: Path | None) -> Outcome:
    """With a `folder` on the sweep's own disk, an interrupted trial resumes from its checkpoints."""
    with tempfile.TemporaryDirectory() as temporary, quietly() as messages:
        out = folder or Path(temporary, "out")
        try:
            score = _train_and_score(shared, settings, out)
            return Outcome(score, None, read_files(out), messages)
        except Exception as error:  # whatever ends one trial must not end the sweep
            return Outcome(error=str(error) if isinstance(error, MbrlError) else repr(error), messages=messages)
        finally:
            shutil.rmtree(out, ignore_errors=True)


def _train_and_score(shared: Shared, settings: dict[str, Any], out: Path) -> float:
    if shared.command == "train-online":
        policy = train_online(out=out, dataset=shared.dataset, dynamics=shared.model, **settings)
    else:
        assert shared.dataset is not None
        if shared.command == "fit-dynamics":
            return _finite(fit_dynamics(shared.dataset, out, **settings).metrics[shared.measure])
        policy = train_offline(shared.dataset, out, dynamics=shared.model, **settings)
    with capturing():
        evaluation = evaluate(policy, shared.env, dynamics=None if shared.env else shared.model, **shared.scoring)
    return _finite(evaluation.metrics[shared.measure])


def _finite(score: float | None) -> float:
    if score is None or not math.isfinite(score):
        raise MbrlError("The score is not a finite number.")
    return score


@contextlib.contextmanager
def quietly() -> Iterator[list[Message]]:
    """Nested jobs show only their warnings, and what they log is captured."""
    previous = logging.root.manager.disable
    logging.disable(max(previous, logging.INFO))
    try:
        with capturing() as messages:
            yield messages
    finally:
        logging.disable(previous)
