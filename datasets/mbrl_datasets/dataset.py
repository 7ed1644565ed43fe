"""The in-memory dataset: flat arrays with one row per step, episodes end to end."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.metadata import Metadata, Spaces
from mbrl_datasets.spaces import images_text
from mbrl_datasets.teams import agent_returns, returns_text
from mbrl_datasets.text import brief, cell_text, labelled_lines

BLOCK_VALUES = 1 << 18


def row_blocks(array: NDArray[Any]) -> Iterator[slice]:
    """Slices that cover an array's rows, each small enough for temporaries to stay in cache."""
    rows = max(1, BLOCK_VALUES // max(1, array[:1].size))
    return (slice(start, min(start + rows, len(array))) for start in range(0, len(array), rows))


class _NextObservations:
    """Given None, the array is built on first use: converting a large file never needs all of it at once."""

    def __get__(self, dataset: "Dataset | None", owner: type) -> NDArray[Any]:
        if dataset is None:
            raise AttributeError("next_observations has no default")
        if vars(dataset)["next_observations"] is None:
            vars(dataset)["next_observations"] = dataset.rows("next_observations", slice(0, len(dataset)))
        return vars(dataset)["next_observations"]

    def __set__(self, dataset: "Dataset", value: NDArray[Any] | None) -> None:
        vars(dataset)["next_observations"] = value


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Row t holds a state, the action taken there, and what followed."""

    observations: NDArray[Any]  # [steps, observation_size] float32, or uint8 for images
    actions: NDArray[Any]  # [steps, action_size] float32, or [steps] int64 when discrete
    rewards: NDArray[np.float32] | None  # None for a log without a reward
    # A copy of `observations` where `has_next` is false. Pass None if it is elsewhere simply the following row.
    next_observations: _NextObservations = _NextObservations()
    terminals: NDArray[np.bool_]  # the task ended: no future value
    timeouts: NDArray[np.bool_]  # a time limit ended the episode
    unfinished: NDArray[np.bool_]  # the recording stopped mid-episode; at most one of the three flags is set
    has_next: NDArray[np.bool_]  # the next observation is really known
    agent_rewards: NDArray[np.float32] | None = None  # [steps, agents] for a team, whose `rewards` are their mean
    metadata: Metadata

    def __repr__(self) -> str:
        sizes = {"observations": self.spaces.observation_size, "actions": self.spaces.action_size}
        counts = {name: value for name, value in self.metrics.items() if name in ("steps", "episodes", "mean_return")}
        return brief(self, **counts, **sizes, env=self.metadata.env_id)

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def spaces(self) -> Spaces:
        return self.metadata.spaces

    @property
    def array_names(self) -> list[str]:
        absent = {"metadata", *(name for name in ("rewards", "agent_rewards") if getattr(self, name) is None)}
        return [field.name for field in fields(self) if field.name not in absent]

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.array_names}

    def rows(self, name: str, block: slice) -> NDArray[Any]:
        """Consecutive rows of one array."""
        if vars(self)[name] is not None:
            return vars(self)[name][block]
        return self.observations.take(np.arange(block.start, block.stop) + self.has_next[block], axis=0)

    @property
    def usable(self) -> NDArray[np.bool_]:
        """Rows that a value function may learn from."""
        return self.has_next | self.terminals

    @cached_property
    def episode_stops(self) -> NDArray[np.intp]:
        """One past each episode's last row. The dataset's last row always carries a flag."""
        ends = self.terminals | self.timeouts | self.unfinished
        # A maze flags every row near its goal, and the run goes on through them.
        staying = np.flatnonzero(self.terminals[:-1] & self.has_next[:-1] & ends[1:])
        if (stored := vars(self)["next_observations"]) is not None:
            staying = staying[(stored[staying] == self.observations[staying + 1]).all(1)]
            staying = staying[(self.observations[staying] != self.observations[staying + 1]).any(1)]
        ends[staying] = False
        return np.flatnonzero(ends) + 1

    @cached_property
    def episode_starts(self) -> NDArray[np.intp]:
        return np.concatenate([[0], self.episode_stops[:-1]])

    @property
    def episode_lengths(self) -> NDArray[np.intp]:
        return self.episode_stops - self.episode_starts

    @cached_property
    def episode_returns(self) -> NDArray[np.float64] | None:
        if self.rewards is None:
            return None
        returns = np.zeros(len(self.episode_stops))
        for block in row_blocks(self.rewards):
            first, last = np.searchsorted(self.episode_stops, [block.start, block.stop - 1], side="right")
            starts = np.maximum(self.episode_starts[first : last + 1] - block.start, 0)
            returns[first : last + 1] += np.add.reduceat(self.rewards[block], starts, dtype=np.float64)
        return returns

    @cached_property
    def content_hash(self) -> str:
        """Identifies the steps and their meaning, wherever they were read from."""
        meaning = msgspec.structs.replace(self.metadata, origin={}, notes=())
        digest = hashlib.sha256(msgspec.json.encode(meaning, order="sorted"))
        for name in self.array_names:
            for block in row_blocks(self.observations):
                digest.update(np.ascontiguousarray(self.rows(name, block)).data)
        return digest.hexdigest()

    @property
    def metrics(self) -> dict[str, Any]:
        returns, team = self.episode_returns, {}
        if self.agent_rewards is not None:
            team["agent_returns"] = agent_returns(self.spaces.agents, self.agent_rewards, len(self.episode_stops))
        return {
            "steps": len(self),
            "episodes": len(self.episode_stops),
            "mean_return": None if returns is None else float(returns.mean()),
            **team,
            "terminations": int(self.terminals.sum()),
            "timeouts": int(self.timeouts.sum()),
            "unfinished": int(self.unfinished.sum()),
            "dynamics_transitions": int(self.has_next.sum()),
            "usable_transitions": int(self.usable.sum()),
        }

    def facts(self) -> dict[str, str]:
        metrics, spaces = self.metrics, self.spaces
        bounds = zip(spaces.action_names, spaces.action_low, spaces.action_high, strict=False)
        actions = ", ".join(f"{cell_text(name)} in [{low:.6g}, {high:.6g}]" for name, low, high in bounds)
        if len(set(zip(spaces.action_low, spaces.action_high, strict=True))) == 1 and spaces.action_size > 2:
            actions = f"{spaces.action_size} columns in [{spaces.action_low[0]:.6g}, {spaces.action_high[0]:.6g}]"
        columns = f"{spaces.observation_size} column{'s' * (spaces.observation_size != 1)}"
        return {
            "Steps": "{steps:,} ({dynamics_transitions:,} with a known next observation)".format(**metrics),
            "Episodes": "{episodes:,} ({terminations:,} terminated, {timeouts:,} timed out, "
            "{unfinished:,} unfinished)".format(**metrics),
            "Mean return": "no reward" if self.rewards is None else f"{metrics['mean_return']:.6g}",
            **({"By agent": cell_text(returns_text(metrics["agent_returns"]))} if "agent_returns" in metrics else {}),
            "Observations": cell_text(images_text(spaces)) if spaces.is_pixels else columns,
            "Actions": actions or f"discrete, {spaces.discrete_actions} choices",
        }

    def summary(self) -> str:
        return labelled_lines(self.facts())
