"""From a table and the user's choice of columns to steps."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.expression import RewardExpression
from mbrl_datasets.logs import segments, sparse
from mbrl_datasets.logs.cells import as_text
from mbrl_datasets.logs.choice import Choice
from mbrl_datasets.logs.clock import Clock, read_clock
from mbrl_datasets.logs.files import read_table
from mbrl_datasets.logs.listing import FLAGS, columns_needed
from mbrl_datasets.logs.points import widened
from mbrl_datasets.logs.segments import Log
from mbrl_datasets.logs.table import Table, same_words
from mbrl_datasets.logs.values import check_values, refuse_copies, usable_numbers
from mbrl_datasets.metadata import Role, Spaces
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording, flags_at
from mbrl_datasets.validation import list_rows

_LIMIT = "time limit"


def read_log(path: Path, kind: str, options: ReadOptions) -> Recording:
    table = widened(read_table(path, kind, options), options)
    if not options.observation or not options.action:
        raise columns_needed(table, path)
    return read_steps(table, "csv" if kind == "text" else kind, options)


def read_steps(table: Table, format_name: str, options: ReadOptions) -> Recording:
    choice = Choice(table, options)
    log, step = _unbroken_log(table, choice, options)
    refuse_copies(log, choice)
    flags = {flag: (log.values[:, choice.having(flag)] != 0).any(1) for flag in FLAGS}
    at_limit = (log.values[:, choice.having(_LIMIT)] != 0).any(1)
    flags["terminals"] |= flags["dones"] & ~flags["timeouts"]
    flags["terminals"] &= ~at_limit | (options.ends == "flags")
    flags["timeouts"] |= at_limit
    # An episode column marks where a run was stopped on purpose; a gap leaves it unfinished.
    timeouts = flags["timeouts"] | (np.append(np.diff(log.episode) != 0, True) & (options.episode is not None))
    ends = np.append(~log.joined, True)
    rows: Any = slice(None)
    acting, values = rows, log.values
    if options.action_timing == "before":
        rows = np.flatnonzero(~ends)
        acting = rows + 1
        values = np.where(choice.having("action", "reward"), log.values[acting], log.values[rows])
        log.notes.append(
            "Each row's action counts as applied before its measurement, so it is paired with the row above."
        )
    else:
        log.notes.append("Each row's action counts as applied after its measurement; else use --action-timing before.")
    observed = len(choice.named("state", "context", "setpoint"))
    observations = np.ascontiguousarray(log.values[:, :observed], np.float32)
    check_values(log, choice, options)
    roles: tuple[Role, ...] = ("state", "context", "setpoint")
    recording = Recording(
        format=format_name,
        spaces=Spaces(
            observation_names=choice.named(*roles),
            observation_roles=tuple(role for role in roles for _ in choice.named(role)),
            action_names=choice.named("action"),
            action_low=(),
            action_high=(),
        ),
        observations=observations[rows],
        actions=np.ascontiguousarray(values[:, choice.having("action")], np.float32),
        rewards=None,
        terminals=flags["terminals"][acting],
        timeouts=(timeouts & ~flags["terminals"])[acting],
        unfinished=ends[acting] | flags_at(-1, len(values)),
        next_observations=None if rows is acting else observations[acting],
        settled="dones" not in options.keys,
        from_table=True,
        discrete=False,
        step_seconds=step,
        notes=log.notes,
    )
    if choice.reward:
        _add_reward(recording, choice, choice.reward, values, log.lines[rows])
        recording.origin["reward"] = options.reward
    return recording


def _unbroken_log(table: Table, choice: Choice, options: ReadOptions) -> tuple[Log, float | None]:
    count, timed = len(table.cells), bool(options.time or options.step_seconds)
    if count < 2:
        raise MbrlError("It holds no steps: a step needs two rows. Log for longer.")
    if options.time:
        clock = read_clock(table, options.time, options.time_format, options.step_seconds)
    else:
        clock = Clock(np.arange(count, dtype=np.float64) * (options.step_seconds or 1.0), 0)
    episode = np.zeros(count, np.intp)
    if options.episode:
        labels = as_text(table.cells[table.find(options.episode)])
        episode = labels.where(labels != "").ffill().factorize()[0]
    values = np.empty((count, len(choice.positions)), order="F")  # most of the work is by column
    for column, position in enumerate(choice.positions):
        values[:, column] = usable_numbers(table, position)
    log = Log(values, table.cells.index.to_numpy(), clock.seconds, episode, episode, table.notes)
    if options.resample and (not timed or options.keys):
        raise MbrlError("--resample needs --time or --step-seconds, and cannot keep flag columns. Change the options.")
    if table.is_joined and not options.time:
        raise MbrlError("Its points each have their own rows, so they must be joined on their stamps. Give --time.")
    (sparse.merge_same_moments if table.is_joined else segments.put_in_order)(log)
    step = _fill_blanks(log, choice, timed and not options.keys, options.max_gap)
    period = options.resample or step
    _cut_at_resets(log, choice, None if period else options.time_limit)
    table.cells = table.cells.iloc[:0].copy()  # frees them
    missing = ~np.isfinite(log.values).all(1) | np.isnan(log.seconds)
    log.leave_out(missing, "with a missing value", cut=bool(step) or not period)
    if timed and log.joined.any() and not step:
        resolution = segments.settle_shared_stamps(log, clock.resolution)
        step = segments.cut_at_gaps(log, resolution, options.max_gap, period or 0)
    is_robot = {"episode_index", "frame_index"} <= set(table.names)  # LeRobot's, whose arm may wait
    shortest = 0 if is_robot and options.frozen_rows is None else options.frozen_rows
    frozen = segments.frozen_rows(log, len(choice.named("state")), shortest)
    log.leave_out(frozen, "with every sensor frozen for long (see --frozen-rows)")
    if period and step:
        if period < step / 2:
            raise MbrlError(f"--resample {period:g} would invent rows: the log's step is {step:g} s. Raise it.")
        segments.resample(log, period, choice.having("state", "context"), choice.having("setpoint"))
    log.cut((log.values[:-1, choice.having(*FLAGS, _LIMIT)] != 0).any(1))
    log.leave_out(~np.append(log.joined, False) & ~np.append(False, log.joined), "standing alone between two breaks")
    return log, period or options.step_seconds or step


def _fill_blanks(log: Log, choice: Choice, can_resample: bool, max_gap: float | None) -> float | None:
    """Hold commands, and interpolate measurements. If there were any of those, the step to resample to."""
    is_sparse: Any = np.isnan(log.values).any(0) if choice.table.is_joined else sparse.sparse_columns(log)
    for column in np.flatnonzero(is_sparse & choice.having("action", "setpoint")).tolist():
        sparse.hold(log, column)
        log.notes.append(f"'{choice.names[column]}' is written only now and then, so it holds its last value.")
    measured = np.flatnonzero(choice.having("state", "context"))
    if not (can_resample and is_sparse[measured].any()):
        return None
    log.notes.append("The sensors are read at different moments, so they are interpolated. See --max-gap.")
    return sparse.interpolate(log, measured, max_gap)


def _cut_at_resets(log: Log, choice: Choice, time_limit: int | None) -> None:
    """At the time limit, which it adds as a flag, and where a column's `next_` twin is not the following row."""
    names = list(map(same_words, choice.table.names))
    for column in np.flatnonzero(choice.having("state")):
        name = names[choice.positions[column]]
        for twin in (at for at, own in enumerate(names) if own in (f"next_{name}", f"{name}_next")):
            stored = choice.table.numbers(twin)[choice.table.cells.index.get_indexer(log.lines)]
            if (differs := ~np.isclose(stored[:-1], log.values[1:, column], 1e-4)).mean() < 0.5:
                log.cut(differs)
    if time_limit:
        flagged = (log.values[:-1, choice.having(*FLAGS)] != 0).any(1)
        starts = np.append(True, flagged | ~log.joined) * np.arange(len(log.lines))
        ages = np.arange(len(starts)) - np.maximum.accumulate(starts) + 1
        log.values = np.column_stack([log.values, ages % time_limit == 0])
        choice.names.append(_LIMIT)
        choice.roles.append(_LIMIT)


def _add_reward(
    recording: Recording, choice: Choice, reward: RewardExpression, values: NDArray[np.float64], lines: NDArray[np.intp]
) -> None:
    columns = dict(zip(choice.names, values.T, strict=True))
    recording.rewards = reward.evaluate(columns).astype(np.float32)
    if len(bad := lines[~np.isfinite(recording.rewards)]):
        raise MbrlError(f"The reward is not finite on {list_rows(bad, 'line')}. Avoid division by zero there.")
    outside = choice.named("reward")
    constants = {name: float(columns[name][0]) for name in outside if not np.ptp(columns[name])}
    if len(constants) == len(outside):
        recording.reward_expression = reward.substitute(constants).text
    elif len(reward.columns) > 1:
        names = ", ".join(f"'{name}'" for name in outside if name not in constants)
        recording.notes.append(
            f"The reward uses {names}, which a model and a policy do not see, so models learn the reward from its "
            "logged values. Name a target with --setpoint, a disturbance with --context, or an outcome with "
            "--observation."
        )
