"""Where a job may write, and how its result replaces what was there."""

import contextlib
import functools
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from mbrl.runs.files import Writer, files_in, hashes_in, pretty_json, replace_bytes, replace_file, to_json, writing
from mbrl.runs.folder import METRICS, RECORD_FILE
from mbrl.runs.record import Identity, Record, attach_record, is_cut_off_dataset, is_intact, read_record
from mbrl.runs.reports import check_metrics_file
from mbrl_datasets.errors import MbrlError

logger = logging.getLogger(__name__)

_OUR_ENTRIES = re.compile(r"lock|new|old|job-[0-9a-f]{16}")  # of OUT.partial/
_FORCED = "forced"  # marks work that was begun with --force, which the same command may continue


class Lasting(NamedTuple):
    """Checkpoints of real steps, which are too dear to lose to an upgrade."""

    pattern: str
    settings: tuple[str, ...] | None = None  # those that must agree for the steps to hold; by default, all


@dataclass(frozen=True)
class Destination:
    """The options --out, --force, --metrics and --plots.

    Folders and dataset files carry a record of their job. Other files cannot, so `recognise` says whether an existing
    one is ours to replace; their jobs always run, and an identical result needs no --force.
    """

    out: str | Path | None = None
    force: bool = False
    metrics: str | Path | None = None
    plots: str | Path | None = None
    is_file: bool = False
    recognise: Callable[[Path], bool] | None = None
    # Run even if this very job has finished, and replace only its own result. An environment that is already made
    # needs this, since nothing shows all that was done to it.
    again: bool = False
    option: str = "--out"  # what messages call `out`
    lasting: Lasting | None = None

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuse, before any work, paths that would harm an input or each other."""
        out = self.option
        given = {out: self.out, "--metrics": self.metrics, "--plots": self.plots}
        paths = {option: Path(path).resolve() for option, path in given.items() if path is not None}
        sources = [source.resolve() for source in inputs]
        for option, path in paths.items():
            name, is_file = f"{option} {given[option]}", option == "--metrics" or (option == out and self.is_file)
            for source in sources:
                if path.is_relative_to(source) or (option != "--plots" and source.is_relative_to(path)):
                    raise MbrlError(f"{name} overlaps the input {source}. Choose another {option}.")
            if option != out and out in paths and path.is_relative_to(paths[out]):
                raise MbrlError(f"{name} lies inside --out, which holds only the result. Put it outside.")
            if option == out and Path.cwd().is_relative_to(path):
                raise MbrlError(f"{name} holds the current folder. Name a new {'file' if is_file else 'folder'}.")
            with writing(path):
                if path.exists() and not (path.is_file() if is_file else path.is_dir()):
                    raise MbrlError(f"{name} is not a {'file' if is_file else 'folder'}. Choose another {option}.")
        if self.metrics is not None:
            check_metrics_file(Path(self.metrics))


class Output:
    """A job's --out, and OUT.partial/ beside it, which holds the lock and all unfinished work."""

    def __init__(self, out: str | Path, destination: Destination, identity: Identity | None) -> None:
        self.name = str(out)
        # A linked file may be DVC's cached copy, which must never change. So the link itself is replaced.
        is_link = destination.is_file and Path(out).is_symlink()
        self.path = Path(out).parent.resolve() / Path(out).name if is_link else Path(out).resolve()
        self.partial = self.path.with_name(self.path.name + ".partial")
        self.work = self.partial / f"job-{identity.key if identity else '0' * 16}"
        self._destination = destination
        self._identity = identity
        self._option = destination.option

    def finished(self) -> Record | None:
        """The record of this very job, if its result is there intact and --force does not ask for it again."""
        return None if self._destination.force or self._destination.again else self._own_record()

    def _own_record(self) -> Record | None:
        record = read_record(self.path)
        if record and self._identity and record.identity and record.identity.key == self._identity.key:
            return record if is_intact(self.path, record) else None
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock, which the system frees when this process dies. On leaving, keep only checkpoints."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.partial / "lock", blocking=False)
        with writing(Path(self.name)):
            new_parents = [parent for parent in self.partial.parents if not parent.exists()]
            self.partial.mkdir(parents=True, exist_ok=True)
            if not all(_OUR_ENTRIES.fullmatch(entry.name) for entry in self.partial.iterdir()):
                raise MbrlError(
                    f"{self.partial} holds files that mbrl did not write. Move it, or change {self._option}."
                )
            try:
                lock.acquire()
            except Timeout:
                raise MbrlError(
                    f"Another mbrl command is writing {self.name}. Wait for it, or change {self._option}."
                ) from None
        try:
            with writing(self.path):
                self._recover()
            yield
        finally:
            with contextlib.suppress(OSError):
                self._recover()
                if not self.has_checkpoints():
                    self.discard_work()
                (self.partial / "lock").unlink()
            lock.release()
            with contextlib.suppress(OSError):
                for folder in [self.partial, *new_parents]:
                    folder.rmdir()

    def check_replaceable(self, new: Path | None = None) -> None:
        """Refuse to replace others' files, and to replace a different result of ours without --force."""
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return
        record, recognise = read_record(self.path), self._destination.recognise
        if self.path.is_dir():
            ours = {*record.files, RECORD_FILE} if record else set()
            if foreign := sorted(files_in(self.path).keys() - ours):
                raise MbrlError(
                    f"{self.name} holds files that mbrl did not write, such as {foreign[0]}, so it is never replaced. "
                    f"Move them, or choose another {self._option}."
                )
        elif record is None and not (recognise or is_cut_off_dataset)(self.path):
            raise MbrlError(
                f"{self.name} is not this command's output, so it is never replaced. Choose another {self._option}."
            )
        if self._destination.force or (self._destination.again and self._own_record()):
            return
        if self._identity and not recognise:
            why = (record and self._identity.differences(record.identity)) or "it is damaged, or has been edited"
            raise MbrlError(
                f"{self.name} holds a different result: {why}. Add --force to replace it, or change {self._option}."
            )
        if new and hashes_in(new) != hashes_in(self.path):
            raise MbrlError(
                f"{self.name} holds a different result. Add --force to replace it, or change {self._option}."
            )

    def begin(self) -> None:
        """Say whether unfinished work continues, and if not, why. Another job's work stays until this one finishes."""
        if self._destination.force and self.has_checkpoints() and not (self.work / _FORCED).exists():
            logger.info("Starting afresh, because of --force.")
            self.work.rename(self.partial / f"job-{secrets.token_hex(8)}")
        if self.has_checkpoints():
            logger.info("Resuming the unfinished work in %s.partial.", self.name)
        elif self._identity:
            for file in sorted(self.partial.glob("job-*/identity.json")):
                with contextlib.suppress(OSError, msgspec.DecodeError):
                    other = msgspec.json.decode(file.read_bytes(), type=Identity)
                    if self._inherit(self._identity, other, file.parent):
                        logger.info("Keeping the real steps that mbrl %s left in %s.partial.", other.version, self.name)
                        break
                    if why := self._identity.differences(other):
                        logger.warning("Not resuming the work in %s.partial: %s. Starting afresh.", self.name, why)
        with writing(self.work):
            for leftover in self.work.glob(".*"):
                leftover.unlink()
        replace_bytes(self.work / "identity.json", to_json(self._identity))
        if self._destination.force:
            replace_bytes(self.work / _FORCED, b"")

    def note_failure(self) -> None:
        """What the user now repairs may be something that the identity cannot see, so --force must start afresh."""
        with contextlib.suppress(OSError):
            (self.work / _FORCED).unlink()

    def _inherit(self, own: Identity, other: Identity, work: Path) -> bool:
        """Copy the real steps of the same job under another version."""
        lasting = self._destination.lasting
        if (
            lasting is None
            or other.version == own.version
            or (other.command, other.inputs) != (own.command, own.inputs)
        ):
            return False
        compared = other.settings.keys() & (lasting.settings or other.settings)
        if self._destination.force or any(other.settings[name] != own.settings.get(name) for name in compared):
            return False
        files = sorted(work.glob(lasting.pattern))
        for file in files:
            replace_file(self.work / file.name, functools.partial(shutil.copyfile, file))
        return bool(files)

    def publish(self, write: Writer, record: Record) -> None:
        new, old = self.partial / "new" / self.path.name, self.partial / "old"
        with writing(Path(self.name)):
            (new.parent if self._destination.is_file else new).mkdir(parents=True)
            write(new)
            if new.is_dir():
                (new / METRICS).write_bytes(pretty_json(record.metrics))
            if self._destination.recognise is None:
                attach_record(new, record)
            for file in files_in(new).values():
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
            self.check_replaceable(new)
            if self.path.is_dir():
                self.path.rename(old)
            new.replace(self.path)
        for work in self.partial.glob("job-*"):
            shutil.rmtree(work, ignore_errors=True)

    def has_checkpoints(self) -> bool:
        return any(self.work.rglob("[!.]*.npz"))

    def discard_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def _recover(self) -> None:
        """Swapping folders takes two renames. If the second never came, the old result goes back."""
        old = self.partial / "old"
        if old.exists() and not self.path.exists():
            old.rename(self.path)
        for folder in (old, self.partial / "new"):
            shutil.rmtree(folder, ignore_errors=True)
