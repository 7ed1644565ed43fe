"""Everything that touches MLflow. It is slow to import, so jobs leave that to the recorder."""

import functools
import hashlib
import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import psutil
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from mbrl.runs.credentials import redact
from mbrl.runs.files import hashes_in, pretty_json, to_json
from mbrl.runs.recorder import sqlite_uri

DEFAULT_EXPERIMENT = "mbrl"
SEND_SECONDS = 1.0
_RATE_LIMIT_WAITS = (1, 2, 4, 8, 16, 32, 64)  # seconds
_SQLITE = "sqlite:///"
_MOST_METRICS, _MOST_PARAMS, _LONGEST_NAME, _LONGEST_VALUE = 1000, 100, 250, 6000  # MLflow's limits


class _PatientClient:
    """Waits out a server's rate limit. MLflow's own retries are off, since they would also wait on a closed port."""

    def __init__(self, uri: str) -> None:
        self._client = MlflowClient(uri)

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            for seconds in _RATE_LIMIT_WAITS:
                try:
                    return getattr(self._client, name)(*arguments, **options)
                except Exception as error:
                    if not re.search(r"\b429 (error|!=|Client)", str(error)):
                        raise
                time.sleep(seconds)
            return getattr(self._client, name)(*arguments, **options)

        return call


class StoredRun:
    def __init__(
        self,
        uri: str,
        environment: dict[str, str],
        identity: dict[str, Any],
        name: str,
        out: str | None,
        parent: "StoredRun | None",
        at: int,
    ) -> None:
        self._client, self._experiment = open_store(uri, environment)
        self._identity = identity
        self._out = Path(out).resolve() if out else None
        self._points: list[Metric] = []
        self._sent_at = time.monotonic()
        tags = {
            "mbrl.command": identity["command"],
            "mbrl.version": identity["version"],
            "mbrl.host": socket.gethostname(),
            "mbrl.process": _signature(psutil.Process()),
            **({"mbrl.out": out} if out else {}),
            **({"mlflow.parentRunId": parent.id} if parent else {}),
        }
        self.id: str = self._client.create_run(self._experiment, at, tags, redact(name)[:_LONGEST_NAME]).info.run_id

    def begin(self) -> None:
        hashes = {f"{name}_hash": text for name, text in self._identity["inputs"].items()}
        self._close_dead_runs()
        self.describe("settings", self._identity, self._identity["settings"] | hashes, 0)

    def describe(self, name: str, document: dict[str, Any], parameters: dict[str, Any], at: int) -> None:
        """A parameter can be set only once, so one that is left to follow the data waits for its value."""
        params = [
            Param(_name(key), _text(value)[:_LONGEST_VALUE]) for key, value in parameters.items() if value is not None
        ]
        for start in range(0, len(params), _MOST_PARAMS):
            self._client.log_batch(self.id, params=params[start : start + _MOST_PARAMS])
        self._upload(f"{name}.json", redact(pretty_json(document).decode()).encode())

    def log(self, values: dict[str, Any], step: int, at: int) -> None:
        self._points += [Metric(_name(name), value, at, step) for name, value in _numbers(values)]
        if time.monotonic() > self._sent_at + SEND_SECONDS:
            self._send_points()

    def plot(self, name: str, png: Callable[[], bytes], at: int) -> None:
        self._upload(f"{name}.png", png())

    def result(self, metrics: dict[str, Any], at: int) -> None:
        self.log(metrics, 0, at)
        self._upload("metrics.json", pretty_json(metrics))
        if self._out and self._out.exists():
            hashes = hashes_in(self._out)
            digest = hashes.get("") or hashlib.sha256(to_json(hashes)).hexdigest()
            self._client.log_batch(self.id, tags=[RunTag("mbrl.out_hash", digest)])

    def end(self, status: str, at: int) -> None:
        try:
            self._send_points()
        finally:
            self._client.set_terminated(self.id, status, at)

    def _send_points(self) -> None:
        while self._points:
            self._client.log_batch(self.id, metrics=self._points[:_MOST_METRICS])
            del self._points[:_MOST_METRICS]
        self._sent_at = time.monotonic()

    def _upload(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / name).write_bytes(content)
            self._client.log_artifact(self.id, str(Path(folder) / name))

    def _close_dead_runs(self) -> None:
        """Runs of this machine whose recorder died too, as in a power cut."""
        for run in self._client.search_runs([self._experiment], "attributes.status = 'RUNNING'"):
            tags = run.data.tags
            is_dead = tags.get("mbrl.host") == socket.gethostname() and not _is_alive(tags["mbrl.process"])
            # It may have closed its run and left since the search. Once it is dead, the status cannot change.
            if is_dead and self._client.get_run(run.info.run_id).info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")


def open_store(uri: str, environment: Mapping[str, str]) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that the environment variables choose."""
    artifacts = None
    if uri.startswith(_SQLITE) and "?" not in uri:
        database = Path(unquote(uri.removeprefix(_SQLITE))).resolve()
        if not database.exists():
            _create(database)
        uri, artifacts = sqlite_uri(database), (database.parent / "mlruns").as_uri()
    client, name = (
        cast(MlflowClient, _PatientClient(uri)),
        environment.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT,
    )
    return client, environment.get("MLFLOW_EXPERIMENT_ID") or _experiment_id(client, name, artifacts)


def _create(database: Path) -> None:
    """Commands that start together wait for one of them, and a half-made store never gets the real name."""
    database.parent.mkdir(parents=True, exist_ok=True)
    lock = database.with_name(f"{database.name}.lock")
    with FileLock(lock, timeout=300):
        if not database.exists():
            new = database.with_name(f"{database.name}.new")
            new.unlink(missing_ok=True)
            MlflowClient(sqlite_uri(new)).search_experiments()
            new.replace(database)
        lock.unlink(missing_ok=True)


def _experiment_id(client: MlflowClient, name: str, artifacts: str | None) -> str:
    find = functools.partial(client.get_experiment_by_name, name)
    if found := find():
        return found.experiment_id
    try:
        return client.create_experiment(name, artifacts)
    except Exception:
        if found := find():  # another command was quicker
            return found.experiment_id
        raise


def _signature(process: psutil.Process) -> str:
    return f"{process.pid}:{process.create_time():.0f}"


def _is_alive(signature: str) -> bool:
    pid, started = map(int, signature.split(":"))
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - started) < 60  # clocks drift
    except psutil.NoSuchProcess:
        return False


def _numbers(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """Numbers in nested dicts and lists of dicts, under names such as candidates/0/alpha."""
    if isinstance(value, int | float):
        yield name, float(value)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _numbers(inner, f"{name}/{key}" if name else str(key))
    elif isinstance(value, list):
        yield from _numbers({row: inner for row, inner in enumerate(value) if isinstance(inner, dict)}, name)


def _name(name: str) -> str:
    """MLflow refuses most punctuation, and anything that looks like a relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(part.lstrip(".") or "_" for part in parts)[:_LONGEST_NAME]


def _text(value: Any) -> str:
    return redact(value if isinstance(value, str) else to_json(value).decode())
