"""Running each point with every seed, and keeping each finished trial so that it never runs twice."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.runs.checkpoints import Checkpoint
from mbrl.runs.executor import DeadlyTask, Executor
from mbrl.runs.files import read_files
from mbrl.runs.job import Job
from mbrl.runs.progress import Advance
from mbrl.runs.record import Identity
from mbrl.runs.recorder import Run
from mbrl.sweeps.points import Point, label
from mbrl.sweeps.results import Trial
from mbrl.sweeps.statistics import interquartile_mean
from mbrl.sweeps.trials import Outcome, Shared, run_trial
from mbrl.version import __version__
from mbrl_datasets.errors import MbrlError

logger = logging.getLogger(__name__)


@dataclass
class Runner:
    shared: Shared
    settings_for: Callable[[Point, int], dict[str, Any]]
    seeds: range
    input_hashes: dict[str, str]
    earlier: Mapping[str, tuple[float, Path]]  # score and folder of each trial in the result being extended
    scratch: Path
    job: Job
    executor: Executor
    advance: Advance
    trials: dict[str, Trial] = field(default_factory=dict)

    def score(self, points: list[Point]) -> list[float | None]:
        """Each point's interquartile mean over the seeds, signed so that higher is better."""
        running: dict[futures.Future[Outcome], tuple[Trial, dict[str, Any]]] = {}
        for seed in self.seeds:  # seed by seed, so that an interrupted sweep has seen every point
            for point in points:
                trial = Trial(_folder(point, seed), point, seed)
                if trial.folder in self.trials or self._restore(self.trials.setdefault(trial.folder, trial)):
                    self.advance()
                    continue
                try:
                    settings = self.settings_for(point, seed)
                except MbrlError as error:
                    self._keep(trial, {**point, "seed": seed}, Outcome(error=str(error)))
                    continue
                out = self.scratch / trial.folder if self.executor.shares_disk else None
                running[self.executor.submit(run_trial, self.shared, settings, out)] = trial, settings
                self._gather(running, leave=self.executor.workers - 1)  # each task holds a copy of the dataset
        self._gather(running, leave=0)
        return [self._combined(point) for point in points]

    def write_trials(self, folder: Path) -> None:
        for trial in self.trials.values():
            if trial.score is not None:
                if not (state := self._slot(trial).load()):
                    raise MbrlError(f"The saved trial {trial.folder} is lost. Run the sweep again to repeat it.")
                for name, content in state["files"].items():
                    (folder / trial.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / trial.folder / name).write_bytes(content)

    def _gather(self, running: dict[futures.Future[Outcome], tuple[Trial, dict[str, Any]]], leave: int) -> None:
        while len(running) > leave:
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                try:
                    outcome = future.result()
                except DeadlyTask as error:
                    outcome = Outcome(error=str(error))
                self._keep(*running.pop(future), outcome)

    def _keep(self, trial: Trial, settings: dict[str, Any], outcome: Outcome) -> None:
        trial.score, trial.error = outcome.score, outcome.error
        name = f"{label(trial.point)} seed={trial.seed}"
        if outcome.score is None:
            logger.warning("%s failed: %s", name, outcome.error)
        else:
            self._save(trial, outcome.files)
            logger.info("%s: %.5g", name, outcome.score)
        identity = Identity(self.shared.command, __version__, settings, self.input_hashes)
        with contextlib.suppress(MbrlError), Run().tracking(identity, parent=self.job.run, name=name) as run:
            run.replay(outcome.messages)
            if outcome.score is None:
                raise MbrlError  # marks the nested run as failed
            run.send("log", values={"score": outcome.score}, step=0)
        self.advance()

    def _restore(self, trial: Trial) -> bool:
        if state := self._slot(trial).load():
            trial.score = state["score"]
        elif trial.folder in self.earlier:
            trial.score, folder = self.earlier[trial.folder]
            self._save(trial, read_files(folder))
        return trial.score is not None

    def _save(self, trial: Trial, files: Mapping[str, bytes]) -> None:
        arrays = {name: np.frombuffer(content, np.uint8) for name, content in files.items()}
        self._slot(trial).save({"score": trial.score, "files": arrays})

    def _slot(self, trial: Trial) -> Checkpoint:
        return Checkpoint(self.scratch / f"{trial.folder}.npz")

    def _combined(self, point: Point) -> float | None:
        scores = [self.trials[_folder(point, seed)].score for seed in self.seeds]
        finished = [score for score in scores if score is not None]
        return self.shared.sign * float(interquartile_mean(finished)) if len(finished) == len(scores) else None


def _folder(point: Point, seed: int) -> str:
    """A readable name that needs no quoting in a shell. A hash keeps names apart where characters were dropped."""
    text = label(dict(sorted(point.items()))).replace(" ", ",")
    safe = re.sub(r"[^a-z0-9_=,.+-]", "", text)[:100]
    digest = "" if safe == text else "-" + hashlib.sha256(text.encode()).hexdigest()[:6]
    return f"trials/{safe}{digest},seed={seed}"
