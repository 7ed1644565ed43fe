"""What a reader found in a file."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces


@dataclass(kw_only=True)
class Recording:
    """Steps as the file tells them, before its episode ends are questioned."""

    format: str
    spaces: Spaces  # the action fields may be empty
    observations: NDArray[Any]  # float32, or uint8 for images
    actions: NDArray[Any]  # [steps, columns]
    rewards: NDArray[np.float32] | None
    terminals: NDArray[np.bool_]  # ends that are terminations, or that the file does not explain
    timeouts: NDArray[np.bool_]
    unfinished: NDArray[np.bool_]
    next_observations: NDArray[Any] | None = None
    agent_rewards: NDArray[np.float32] | None = None
    has_next: NDArray[np.bool_] | None = None  # which stored next observations are real; None for all
    delimited: bool = True  # the format itself separates episodes, so that no boundary can be missing
    settled: bool = False  # the ends and next observations are beyond doubt
    from_table: bool = False
    may_start_with_dummy: bool = False  # as Dreamer's and ExORL's episodes do
    mid_episode_starts: list[int] = field(default_factory=list)  # first rows of episodes whose start is lost
    discrete: bool | None = None
    env_id: str | None = None
    env_args: dict[str, Any] = field(default_factory=dict)
    time_limit: int | None = None
    reward_expression: str | None = None
    step_seconds: float | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        steps = len(self.actions)
        if not self.actions.size or not self.observations.size:
            raise MbrlError("It holds no steps: its arrays are empty. Check the program that wrote it.")
        for name in ("observations", "rewards", "terminals", "timeouts", "next_observations"):
            array = getattr(self, name)
            if array is not None and len(array) != steps:
                raise MbrlError(f"It has {steps:,} actions but {len(array):,} {name}. Write one of each per step.")
        if self.next_observations is not None and self.next_observations.shape != self.observations.shape:
            raise MbrlError(
                f"Observations have {self.observations.shape[1]} columns, but next observations have "
                f"{self.next_observations.shape[1]}. Write the same columns for both."
            )

    @property
    def ends(self) -> NDArray[np.bool_]:
        ends = self.terminals | self.timeouts
        ends |= self.unfinished
        return ends

    def describe(self, **fields: Any) -> None:
        self.spaces = msgspec.structs.replace(self.spaces, **fields)


def flags_at(rows: Any, steps: int) -> NDArray[np.bool_]:
    flags = np.zeros(steps, np.bool_)
    flags[rows] = True
    return flags
