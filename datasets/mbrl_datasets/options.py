"""What the user may say about a source. Whatever is left empty follows the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

TABLE_OPTIONS = (
    "action",
    "time",
    "episode",
    "resample",
    "max_gap",
    "frozen_rows",
    "sheet",
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """`mbrl.config.data.ImportConfig` describes each field."""

    env: str | None = None
    env_args: dict[str, Any] = field(default_factory=dict)
    env_spaces: Spaces | None = None
    action_bounds: Sequence[tuple[float, float]] = ()
    discrete: bool | None = None
    reward: str | None = None
    ends: str | None = None
    time_limit: int | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    subset: str | None = None
    reward_row: str | None = None
    action_scale: str | None = None

    observation: Sequence[str] = ()
    action: Sequence[str] = ()
    context: Sequence[str] = ()
    setpoint: Sequence[str] = ()
    time: str | None = None
    episode: str | None = None
    step_seconds: float | None = None
    resample: float | None = None
    action_timing: str | None = None
    max_gap: float | None = None
    frozen_rows: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    encoding: str | None = None

    only_looks: bool = field(default=False, compare=False)  # `inspect` reports what an import refuses

    def doubt(self, problem: str, notes: list[str]) -> None:
        if not self.only_looks:
            raise MbrlError(problem)
        notes.append(problem)
