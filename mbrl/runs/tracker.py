"""The recorder's open MLflow runs. A failure is reported once for each run, and the job never hears of it."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mbrl.runs.credentials import redact

if TYPE_CHECKING:
    from mbrl.runs.store import StoredRun

RETRY_SECONDS = 30.0


class Tracker:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._uri = self._last_cause = ""
        self._runs: dict[int, StoredRun] = {}
        self._failed_at: dict[int, float] = {}

    def handle(self, action: str, run: int, **arguments: Any) -> None:
        """`action` is "start", or a method of `StoredRun`."""
        resting = run in self._failed_at and time.monotonic() < self._failed_at[run] + RETRY_SECONDS
        try:
            if action == "start":
                self._start(run, **arguments)
            elif run in self._runs and not (resting and action in ("log", "plot")):
                stored = self._runs.pop(run) if action == "end" else self._runs[run]
                getattr(stored, action)(**arguments)
        except Exception as error:
            cause = " ".join(redact(str(error), self._uri).split())[:300]
            if run not in self._failed_at and cause != self._last_cause:
                self._last_cause = cause
                self._warn(f"MLflow tracking failed, which does not affect the result: {cause}")
            self._failed_at[run] = time.monotonic()

    def close_open_runs(self) -> None:
        for run in list(self._runs):
            self.handle("end", run, at=int(time.time() * 1000), status="KILLED")

    def _start(self, run: int, folder: str, environment: dict[str, str], parent: int | None, **arguments: Any) -> None:
        from mbrl.runs.store import StoredRun

        self._uri = arguments["uri"]
        with contextlib.suppress(OSError):
            os.chdir(folder)
        os.environ.update(environment)
        stored = self._runs[run] = StoredRun(
            parent=None if parent is None else self._runs.get(parent), environment=environment, **arguments
        )
        stored.begin()
