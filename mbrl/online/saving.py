"""`--save-dataset`: a run's real steps as a second output, beside the policy or inside its folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from mbrl.runs.job import Destination, Input, Job, identify
from mbrl.runs.outputs import Output
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.storage import write_dataset

_SUFFIXES = (".h5", ".hdf5")


class DatasetFile:
    """Refuses at once a path that it could not write later. Without a path, it does nothing."""

    def __init__(
        self, path: str | Path | None, policy: Destination, settings: Mapping[str, Any], inputs: Mapping[str, Input]
    ) -> None:
        self._identity = identify("train-online", settings, inputs, {})
        self._destination = Destination(path, policy.force, is_file=True, option="--save-dataset")
        self._inside: Path | None = None
        self._dataset: Dataset | None = None
        self.is_missing = False
        if path is None:
            return
        file, folder = Path(path).resolve(), Path(policy.out or "").resolve()
        if policy.out is not None and file.is_relative_to(folder):
            if file.parent != folder or file.suffix not in _SUFFIXES:
                raise MbrlError(f"--save-dataset {path} would clash with the policy. Try {policy.out}/replay.h5.")
            self._inside, self.is_missing = Path(file.name), not file.exists()
            return
        others = [policy.metrics, *(source.path for source in inputs.values())]
        self._destination.check(Path(other) for other in others if other is not None)
        output = Output(path, self._destination, self._identity)
        self.is_missing = output.finished() is None
        if self.is_missing:
            with output.locked():
                output.check_replaceable()

    def take(self, experience: Callable[[], Dataset]) -> None:
        """A file outside the policy's folder is published first, so that a finished policy implies it."""
        if self._destination.out is None:
            return
        dataset = experience()
        origin = {"format": "train-online", **{name: self._identity.settings[name] for name in ("algo", "seed")}}
        self._dataset = dataset = replace(dataset, metadata=msgspec.structs.replace(dataset.metadata, origin=origin))
        if self._inside is None:
            with Job(replace(self._destination, again=True), self._identity).publishing() as job:
                job.finish(lambda path: write_dataset(dataset, path), dataset.metrics)

    def write_inside(self, folder: Path) -> None:
        if self._inside is not None and self._dataset is not None:
            write_dataset(self._dataset, folder / self._inside)
