"""Settings of `import`, `inspect` and the `data` commands."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from mbrl.config.settings import EnvArgs, Section, Seed, Settings, about
from mbrl.config.values import Count, Positive, Whole

Column = str | int
Columns = Column | tuple[Column, ...] | None
Ends = Literal["auto", "flags", "timeouts", "terminations"]


class ImportConfig(Settings, frozen=True):
    """How to read a source. Whatever is unset follows the file."""

    observation: Annotated[Columns, about("A measured column, by name or position from 0; or a sensor's key.")] = None
    action: Annotated[Columns, about("A column that the controller sets.")] = None
    context: Annotated[Columns, about("A disturbance column, such as weather: read, never predicted.")] = None
    setpoint: Annotated[Columns, about("A target column: seen by the reward and the policy only.")] = None
    time: Annotated[Column | None, about("The time column, or DATE+TIME for two.")] = None
    episode: Annotated[Column | None, about("A column that labels separate runs.")] = None
    reward: Annotated[Column | None, about("A column, or a formula such as '-abs(`T in` - T_set)'.")] = None
    resample: Annotated[Positive | None, about("Resample a table to one row in this many seconds.")] = None
    env: Annotated[str | None, about("The Gymnasium id that the data came from, for bounds and time limit.")] = None
    env_args: EnvArgs = field(default_factory=dict)
    action_bounds: Annotated[Any, about("LOW,HIGH for all action columns, or one pair for each in turn.")] = None
    discrete: Annotated[bool | None, about("Whether actions are choices. By default, one integer column is.")] = None
    ends: Annotated[Ends, about("What episode ends are: auto, flags (as stored), timeouts or terminations.")] = "auto"
    time_limit: Annotated[Count | None, about("Steps after which an episode timed out.")] = None
    keys: Annotated[dict[str, str], about("Which array holds a field, as in observations=x.")] = field(
        default_factory=dict
    )
    reward_row: Annotated[Literal["same", "next"] | None, about("The row of an action's reward: same or next.")] = None
    action_scale: Annotated[
        Literal["real", "unit"] | None, about("real, or unit: clip stored actions to ±1, then map them to the bounds.")
    ] = None
    subset: Annotated[str | None, about("The robomimic mask to read, such as train.")] = None
    action_timing: Annotated[
        Literal["after", "before"] | None,
        about("Whether a row's action came after (as usual) or before its measurement."),
    ] = None
    step_seconds: Annotated[Positive | None, about("Seconds between rows, where no time column says so.")] = None
    max_gap: Annotated[Positive | None, about("Split a table at steps longer than this many seconds.")] = None
    frozen_rows: Annotated[Whole | None, about("Leave out stretches with sensors frozen for longer; 0 keeps all.")] = (
        None
    )
    sheet: Annotated[str | None, about("The workbook's sheet.")] = None
    decimal: Annotated[Literal[".", ","] | None, about("The decimal mark, where the cells leave it in doubt.")] = None
    time_format: Annotated[str | None, about("How dates are spelled, such as '%d/%m/%Y %H:%M'.")] = None
    encoding: Annotated[str | None, about("A text file's encoding, if not UTF-8.")] = None
    seed: Seed = 0


class MergeConfig(Settings, frozen=True):
    seed: Seed = 0


class SplitConfig(Settings, frozen=True):
    fraction: Annotated[float, Meta(gt=0, lt=1), about("Share of the data that goes to validation.")] = 0.2
    by: Annotated[Literal["auto", "episode", "time"], about("episode, time, or auto: time if episodes are few.")] = (
        "auto"
    )
    seed: Seed = 0


class FilterConfig(Settings, frozen=True):
    min_return: Annotated[float | None, about("Keep episodes with at least this return.")] = None
    max_return: Annotated[float | None, about("Keep episodes with at most this return.")] = None
    min_length: Annotated[Count | None, about("Keep episodes with at least this many steps.")] = None
    max_length: Annotated[Count | None, about("Keep episodes with at most this many steps.")] = None
    top: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, about("Then keep this best fraction, by return.")] = None
    seed: Seed = 0


class RelabelConfig(Settings, frozen=True):
    reward: Annotated[str | None, about("A formula over the columns, `reward` and `next_<column>`.")] = None
    seed: Seed = 0


class DataExportConfig(Settings, frozen=True):
    format: Annotated[
        Literal["minari", "d4rl", "d3rlpy", "parquet"] | None, about("minari, d4rl, d3rlpy or parquet.")
    ] = None
    seed: Seed = 0


IMPORT = Section("import", (ImportConfig,))
MERGE = Section("data merge", (MergeConfig,))
SPLIT = Section("data split", (SplitConfig,))
FILTER = Section("data filter", (FilterConfig,))
RELABEL = Section("data relabel", (RelabelConfig,))
EXPORT_DATA = Section("data export", (DataExportConfig,))
