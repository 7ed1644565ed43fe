"""Every real step that a run knows, in the plant's units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.episodes import Episode
from mbrl.collection.recordings import to_dataset
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import Metadata


class Experience:
    """The rows of the given datasets, then this run's own, in the stretches that they came in.

    A stretch whose episode does not go on in the next row ends in an `unfinished` row.
    """

    def __init__(self, metadata: Metadata, datasets: Sequence[Dataset], steps: int) -> None:
        self.metadata = metadata
        self.logged = self.rows = sum(map(len, datasets))
        self.arrays: dict[str, NDArray[Any]] = {}  # made for the first rows, whose types they take
        self._size = self.logged + steps
        self._episodes = np.full(self._size, -1)  # of this run's rows
        self._stretch_start = self.logged
        first = 0
        for dataset in datasets:
            self._write(first, dataset)
            first += len(dataset)

    @property
    def steps(self) -> int:
        """Real steps taken by this run."""
        return self.rows - self.logged

    @property
    def episodes(self) -> int:
        """Those that this run began."""
        return len(np.unique(self._episodes[self.logged : self.rows]))

    @property
    def open_from(self) -> int:
        """The first row of the stretch that the next `add` may continue."""
        return self._stretch_start if self.arrays["unfinished"][self.rows - 1] else self.rows

    def add(self, part: Episode) -> None:
        """Append an episode, or its next stretch."""
        if self.steps and self._episodes[self.rows - 1] == part.index:
            self.arrays["unfinished"][self.rows - 1] = False
        else:
            self._stretch_start = self.rows
        self._write(self.rows, to_dataset([part], self.metadata))
        self._episodes[self.rows : self.rows + len(part)] = part.index
        self.rows += len(part)

    def dataset(self, first: int = 0, stop: int | None = None) -> Dataset:
        """A view of some rows. It is valid until the next `add`."""
        arrays = {name: array[: self.rows][first:stop] for name, array in self.arrays.items()}
        if not (arrays["terminals"][-1] or arrays["timeouts"][-1] or arrays["unfinished"][-1]):
            arrays["unfinished"] = np.append(arrays["unfinished"][:-1], True)
        return Dataset(**arrays, metadata=self.metadata)

    def whole_episodes(self) -> Dataset:
        """This run's own rows, with each episode's stretches joined."""
        episodes = self._episodes[self.logged : self.rows]
        if (np.diff(episodes) >= 0).all():
            return self.dataset(self.logged)
        order = np.argsort(episodes, kind="stable")
        arrays = {name: array[self.logged + order] for name, array in self.arrays.items()}
        arrays["unfinished"][:-1] &= np.diff(episodes[order]) != 0
        return Dataset(**arrays, metadata=self.metadata)

    def state(self) -> dict[str, NDArray[Any]]:
        arrays = (self.arrays if self.steps else {}) | {"episodes": self._episodes}
        return {name: array[self.logged : self.rows] for name, array in arrays.items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        arrays = dict(state)
        episodes = arrays.pop("episodes")
        self.rows = self._stretch_start = self.logged + len(episodes)
        self._episodes[self.logged : self.rows] = episodes
        if arrays:
            self._write(self.logged, Dataset(**arrays, metadata=self.metadata))

    def _write(self, first: int, dataset: Dataset) -> None:
        for name, values in dataset.arrays.items():
            if name not in self.arrays:
                self.arrays[name] = np.zeros((self._size, *values.shape[1:]), values.dtype)
            self.arrays[name][first : first + len(values)] = values
