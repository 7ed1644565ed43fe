"""The main process's end of the recorder: a side process that draws figures and talks to MLflow.

Both libraries take longer to import than a small job takes to run, so they load on another core meanwhile. One
recorder serves every job of a Python process. Nothing that happens to it can fail a job's result.
"""

import atexit
import contextlib
import itertools
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mbrl.runs.files import plain, replace_bytes, to_json
from mbrl_datasets.errors import MbrlError

if TYPE_CHECKING:
    from mbrl.runs.figures import Figure
    from mbrl.runs.record import Identity

logger = logging.getLogger(__name__)

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # by default a closed port blocks for four minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}
SERVER_WAIT_SECONDS = 6.0
SQLITE_WAIT_SECONDS = 30.0  # a local store is slow only on a busy machine, and scripts read it next
DRAW_WAIT_SECONDS = 300.0
_numbers = itertools.count()

Message = tuple[str, dict[str, Any]]
_captured: ContextVar[list[Message] | None] = ContextVar("captured", default=None)


class _Recorder:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.exit_wait = 0.0
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: dict[int, queue.SimpleQueue[Any]] = {}
        # Its own session spares it the terminal's Ctrl-C, so that it can close the run. It ends when its input does.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mbrl.runs.recorder_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        for relay in (self._write, self._read):
            threading.Thread(target=relay, daemon=True).start()

    def send(self, action: str, **arguments: Any) -> None:
        self._outbox.put(to_json([action, arguments]) + b"\n")

    def ask(self, action: str, timeout: float, **arguments: Any) -> Any:
        """The reply, or None if there is none in time."""
        request = next(_numbers)
        reply = self._replies[request] = queue.SimpleQueue()
        self.send(action, request=request, **arguments)
        try:
            return reply.get(timeout=timeout if self.process.poll() is None else 0)
        except queue.Empty:
            return None
        finally:
            del self._replies[request]

    def _write(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError), open(self.process.stdin.fileno(), "wb", closefd=False) as pipe:
            while True:
                pipe.write(self._outbox.get())
                pipe.flush()

    def _read(self) -> None:
        assert self.process.stdout
        with open(self.process.stdout.fileno(), "rb", closefd=False) as pipe:
            for line in pipe:
                request, value = msgspec.json.decode(line)
                if request is None:
                    logger.warning("%s", value)
                elif reply := self._replies.get(request):
                    reply.put(value)
        self.process.wait()
        for reply in list(self._replies.values()):
            reply.put(None)


_current: _Recorder | None = None


def _recorder() -> _Recorder:
    global _current
    if _current is None or _current.owner != os.getpid() or _current.process.poll() is not None:
        _current = _Recorder()
    return _current


def tracking_uri() -> str | None:
    """MLFLOW_TRACKING_URI, else mlflow.db at the root of the DVC project or in the current folder. None when off."""
    if os.environ.get("MBRL_TRACKING", "").lower() in ("off", "0", "false", "no"):
        return None
    here = Path(os.environ.get("DVC_ROOT") or Path.cwd())  # queued DVC experiments run in a temporary copy
    root = next((folder for folder in [here, *here.parents] if (folder / "dvc.yaml").exists()), here)
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(root / "mlflow.db")


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + str(database).replace("%", "%25").replace("?", "%3F")


def prestart() -> None:
    """Call before importing torch, so that the recorder is ready by the time the job starts."""
    if tracking_uri():
        _recorder().send("prepare")


@atexit.register
def wait_for_tracking(timeout: float | None = None) -> None:
    """Wait until MLflow has everything logged so far. Past the timeout, the recorder carries on alone."""
    if _current and _current.owner == os.getpid() and _current.exit_wait:
        timeout, _current.exit_wait = timeout or _current.exit_wait, 0.0
        if _current.ask("flush", timeout) is None:
            running = _current.process.poll() is None
            logger.warning("MLflow %s.", "is slow; logging continues in the background" if running else "logging died")


def write_plots(folder: Path, figures: Mapping[str, "Figure"]) -> None:
    """NAME.png to look at, and NAME.json for `dvc plots`."""
    from mbrl.runs.reports import check_plot_files

    check_plot_files(folder, figures)
    for name, figure in figures.items():
        replace_bytes(folder / f"{name}.json", to_json(figure.rows()))
        reply = _recorder().ask("draw", DRAW_WAIT_SECONDS, figure=figure) or {"error": "the drawing process stopped"}
        if "error" in reply:
            raise MbrlError(f"Cannot draw {folder / name}.png: {reply['error']}. The result is saved; run again.")
        replace_bytes(folder / f"{name}.png", msgspec.convert(reply["png"], bytes))


@contextlib.contextmanager
def capturing() -> Iterator[list[Message]]:
    """Keep what jobs log in a list, for `Run.replay`. A sweep's trials thus need no access to the MLflow store."""
    messages: list[Message] = []
    token = _captured.set(messages)
    try:
        yield messages
    finally:
        _captured.reset(token)


def is_capturing() -> bool:
    return _captured.get() is not None


class Run:
    """One MLflow run. Outside `tracking`, or with tracking off, it ignores what it is given."""

    def __init__(self) -> None:
        self._number = next(_numbers)
        self._recorder: _Recorder | None = None
        self._captured = _captured.get()

    @contextlib.contextmanager
    def tracking(
        self, identity: "Identity", out: object = None, parent: "Run | None" = None, name: str = ""
    ) -> Iterator["Run"]:
        if self._captured is None and (uri := tracking_uri()):
            self._recorder = _recorder()
            self._recorder.exit_wait = SQLITE_WAIT_SECONDS if uri.startswith("sqlite:") else SERVER_WAIT_SECONDS
            self.send(
                "start",
                uri=uri,
                folder=Path.cwd(),
                environment={name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")},
                identity=identity,
                name=name or identity.command,
                out=out,
                parent=parent and parent._number,
            )
        status = "KILLED"
        try:
            yield self
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            self.send("end", status=status)
            self._recorder = None

    def replay(self, messages: Iterable[Message]) -> None:
        for action, arguments in messages:
            self.send(action, **arguments)

    def send(self, action: str, **arguments: Any) -> None:
        """`action` is a method of `StoredRun`."""
        arguments.setdefault("at", int(time.time() * 1000))
        if self._recorder:
            self._recorder.send(action, run=self._number, **arguments)
        elif self._captured is not None and action != "end":
            self._captured.append((action, plain(arguments)))
