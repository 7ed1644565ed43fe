"""A job: one command's work, from checking its output path to publishing and recording its result."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mbrl.config.settings import Settings
from mbrl.config.user_code import blaming, fingerprint, import_code
from mbrl.runs.checkpoints import Checkpoint as Checkpoint
from mbrl.runs.figures import Figure
from mbrl.runs.files import Writer, plain, replace_bytes, to_json
from mbrl.runs.outputs import Destination as Destination
from mbrl.runs.outputs import Output
from mbrl.runs.progress import Advance, progress_bar
from mbrl.runs.record import Identity, Record
from mbrl.runs.recorder import Run, is_capturing, write_plots
from mbrl.runs.reports import write_metrics
from mbrl.runs.signals import StopRequest
from mbrl.version import __version__

logger = logging.getLogger(__name__)

# These say where the work runs, not what comes of it.
PLACEMENT_SETTINGS = frozenset({"workers", "scheduler"})

# Takes the step and the named values of each point that is added to the curves.
Callback = Callable[[int, Mapping[str, float]], object]
Callbacks = Sequence[Callback | str] | Callback | str


@dataclass(frozen=True)
class Input:
    content_hash: str
    path: str | Path | None = None


class Job:
    """Made by `start_job`. If `done`, the result is already at --out, with these `metrics` and `figures`."""

    def __init__(self, destination: Destination, identity: Identity | None = None, callbacks: Callbacks = ()) -> None:
        several = [callbacks] if callable(callbacks) or isinstance(callbacks, str) else callbacks
        self._callbacks = [import_code(each, "callback") for each in several]
        self.done = False
        self.metrics: dict[str, Any] = {}
        self.run = Run()
        self._destination = destination
        self._identity = identity
        self._output = None if destination.out is None else Output(destination.out, destination, identity)
        self._stop = StopRequest()
        self.figures: dict[str, Figure] = {}

    def checkpoint(self, name: str) -> Checkpoint:
        if self._output is None:
            return Checkpoint()
        self._stop.deferring = True
        return Checkpoint(self._output.work / f"{name}.npz", self._stop)

    @property
    def scratch(self) -> Path | None:
        """A folder for the outputs of nested jobs, which lasts as long as checkpoints do."""
        return self._output.work if self._output else None

    def log(self, values: Mapping[str, float], step: int) -> None:
        """Add a point to each named curve."""
        self.run.send("log", values=values, step=step)
        for callback in self._callbacks if values else ():
            import torch

            # A callback is no part of the job's identity, so its random draws must not shift the run's.
            gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            with blaming([callback]), torch.random.fork_rng(gpus):
                callback(step, dict(values))

    def progress(
        self, description: str, total: float | None, done: float = 0
    ) -> contextlib.AbstractContextManager[Advance]:
        return progress_bar(description, total, done, shown=self._identity is not None and not is_capturing())

    def plot(self, name: str, figure: Figure) -> None:
        """Keep a figure with the result, so it must hold no timings. It survives a pause, like a checkpoint."""
        self.figures[name] = figure.plain()
        self.run.send("plot", name=name, figure=self.figures[name])
        if self._output:
            replace_bytes(self._output.work / "figures.json", to_json(self.figures))

    def finish(
        self, write: Writer | None, metrics: Mapping[str, Any], timings: Mapping[str, float] | None = None
    ) -> None:
        """Publish the result. `write` fills a temporary folder or file, and is not called without --out."""
        self._stop.lift_deadline()
        record = Record(self._identity, plain(metrics), dict(sorted(self.figures.items())))
        if self._output and write:
            self._output.publish(write, record)
        self.run.send("result", metrics=record.metrics | plain(timings or {}))
        self._report(record)

    def _report(self, record: Record) -> None:
        self.metrics, self.figures = record.metrics, record.figures
        if self._destination.metrics is not None:
            write_metrics(Path(self._destination.metrics), record.metrics)
        if self._destination.plots is not None:
            write_plots(Path(self._destination.plots), record.figures)

    def _claim(self, output: Output, stack: contextlib.ExitStack) -> None:
        # A finished result needs no lock, so it is recognised in a read-only folder too.
        record = output.finished()
        if record is None or output.partial.exists():
            stack.enter_context(output.locked())
            record = output.finished()
        if record:
            logger.info("%s is already up to date. Add --force to make it again.", output.name)
            output.discard_work()
            self.done = True
            self._report(record)
            return
        output.check_replaceable()
        output.begin()
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self.figures = msgspec.json.decode((output.work / "figures.json").read_bytes(), type=dict[str, Figure])

    def publishing(self) -> contextlib.AbstractContextManager["Job"]:
        """For an output that needs no run of its own."""
        return self._running({}, is_tracked=False)

    @contextlib.contextmanager
    def _running(self, inputs: Mapping[str, Input], is_tracked: bool = True) -> Iterator["Job"]:
        self._destination.check(Path(source.path) for source in inputs.values() if source.path is not None)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._stop.listening())
            if self._output:
                self._claim(self._output, stack)
            if is_tracked and self._identity and not self.done:
                stack.enter_context(self.run.tracking(self._identity, self._destination.out))
                for name, figure in self.figures.items():
                    self.run.send("plot", name=name, figure=figure)
            try:
                yield self
            except (KeyboardInterrupt, SystemExit):
                if self._output and self._output.has_checkpoints():
                    logger.warning("Paused. Run the same command again to continue.")
                raise
            except Exception:
                if self._output:
                    self._output.note_failure()
                raise
        if self._stop.signal:
            self._stop.stop()


def start_job(
    command: str,
    settings: Settings | Mapping[str, Any],
    destination: Destination | None = None,
    inputs: Mapping[str, Input] | None = None,
    extra: Mapping[str, Any] | None = None,
    callbacks: Callbacks = (),
) -> contextlib.AbstractContextManager[Job]:
    """Start or resume a job. `extra` holds what else decides its result, as JSON values."""
    job = Job(destination or Destination(), identify(command, settings, inputs or {}, extra or {}), callbacks)
    return job._running(inputs or {})


def identify(
    command: str, settings: Settings | Mapping[str, Any], inputs: Mapping[str, Input], extra: Mapping[str, Any]
) -> Identity:
    given = settings.as_dict() | code_identity(settings.own_code()) if isinstance(settings, Settings) else settings
    values = {name: value for name, value in (plain(given) | plain(extra)).items() if name not in PLACEMENT_SETTINGS}
    return Identity(command, __version__, values, {name: source.content_hash for name, source in inputs.items()})


def code_identity(code: Sequence[Any]) -> dict[str, list[str]]:
    """Tells a job that the user's algorithm, network or loss has changed."""
    # In a notebook there is no file to read, and `build` leads to the learner's code.
    builders = [each.build for each in code if isinstance(each, type) and hasattr(each, "build")]
    return {"own_code": [fingerprint(each) for each in (*code, *builders)]} if code else {}


def silent_job() -> Job:
    """A job that records and shows nothing, for nested or in-memory work."""
    return Job(Destination())


def save_output(destination: Destination, write: Writer, metrics: Mapping[str, Any] | None = None) -> None:
    """Publish something that no job made, such as an object's `save`, under the same rules."""
    with Job(destination).publishing() as job:
        job.finish(write, metrics or {})
