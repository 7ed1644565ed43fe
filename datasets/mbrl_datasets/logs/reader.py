"""From a table and the user's choice of columns to steps."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.expression import RewardExpression
from mbrl_datasets.logs import segments
from mbrl_datasets.logs.cells import as_text
from mbrl_datasets.logs.clock import Clock, read_clock
from mbrl_datasets.logs.files import read_table
from mbrl_datasets.logs.listing import columns_needed
from mbrl_datasets.logs.segments import Log
from mbrl_datasets.logs.table import Table, same_words
from mbrl_datasets.metadata import Role, Spaces
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording, flags_at
from mbrl_datasets.validation import list_rows

FLAGS = ("terminals", "timeouts")
MISSING_CODES = (-999, -999.9, -9999, -99999, -32767, -32768)


class Choice:
    """The chosen columns, in the order of `Log.values`: observations, actions, then those that only serve others."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table = table
        self.positions: list[int] = []
        self.names: list[str] = []
        self.roles: list[str] = []
        given = (options.observation, options.context, options.setpoint, options.action)
        for role, names in zip(("state", "context", "setpoint", "action"), given, strict=True):
            for name in itertools.chain.from_iterable(map(self._expand, names)):
                if (position := table.find(name)) in self.positions:
                    raise MbrlError(
                        f"Column '{table.names[position]}' is named twice. Give each column one role: an observation "
                        "that copies the action tells a policy its own answer."
                    )
                self._add(position, name, role)
        self.reward = None if options.reward is None else self._reward(options.reward)
        if unknown := options.keys.keys() - set(FLAGS):
            raise MbrlError(f"For a table, --key maps only terminals and timeouts, not {min(unknown)}.")
        for flag, name in options.keys.items():
            self._add(table.find(name), name, flag)

    def having(self, *roles: str) -> NDArray[np.bool_]:
        return np.isin(self.roles, roles)

    def named(self, *roles: str) -> tuple[str, ...]:
        return tuple(itertools.compress(self.names, self.having(*roles)))

    def _expand(self, name: str) -> Sequence[str]:
        """One column; else a comma-separated list, or the numbered parts of a vector column."""
        if self.table.search(name, same_words) is None:
            if "," in name:
                return name.split(",")
            numbered = (f"{name}_{part}" for part in itertools.count())
            return list(itertools.takewhile(self.table.names.__contains__, numbered)) or [name]
        return [name]

    def _add(self, position: int, name: str, role: str) -> None:
        # The user's spelling is kept, so that the result does not depend on how the header was saved.
        name = self.table.names[position] if name.strip().isdecimal() else name.strip()
        self.names.append(f"{name}_{position}" if name in self.names else name)
        self.positions.append(position)
        self.roles.append(role)

    def _reward(self, text: str) -> RewardExpression:
        whole = self.table.search(text, same_words)
        expression = RewardExpression(text if whole is None else f"`{whole if text.isdecimal() else text}`")
        renamed = {}
        for name in expression.columns:
            if (position := self.table.find(name)) not in self.positions:
                self._add(position, name, "reward")
            renamed[name] = self.names[self.positions.index(position)]
        return expression.substitute(renamed)


def read_log(path: Path, kind: str, options: ReadOptions) -> Recording:
    table = read_table(path, kind, options)
    if not options.observation or not options.action:
        raise columns_needed(table, path)
    return read_steps(table, "csv" if kind == "text" else kind, options)


def read_steps(table: Table, format_name: str, options: ReadOptions) -> Recording:
    choice = Choice(table, options)
    log, step = _unbroken_log(table, choice, options)
    _refuse_copies(log, choice)
    flags = {flag: (log.values[:, choice.having(flag)] != 0).any(1) for flag in FLAGS}
    # An episode column marks where a run was stopped on purpose; a gap leaves it unfinished.
    timeouts = flags["timeouts"] | (np.append(np.diff(log.episode) != 0, True) & (options.episode is not None))
    ends = np.append(~log.joined, True)
    rows = acting = np.arange(len(ends))
    if options.action_timing == "before":
        rows = np.flatnonzero(~ends)
        acting = rows + 1
        log.notes.append(
            "Each row's action counts as applied before its measurement, so it is paired with the row above."
        )
    else:
        log.notes.append("Each row's action counts as applied after its measurement; else use --action-timing before.")
    values = np.where(choice.having("action", "reward"), log.values[acting], log.values[rows])
    observed = choice.having("state", "context", "setpoint")
    observations = np.ascontiguousarray(log.values[:, observed], np.float32)
    _warn_of_lost_precision(log, choice)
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
        unfinished=ends[acting] | flags_at(-1, len(rows)),
        next_observations=None if rows is acting else observations[acting],
        settled=True,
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
        clock = read_clock(table, options.time, options.time_format)
    else:
        clock = Clock(np.arange(count, dtype=np.float64) * (options.step_seconds or 1.0), 0)
    episode = np.zeros(count, np.intp)
    if options.episode:
        labels = as_text(table.cells[table.find(options.episode)])
        episode = labels.where(labels != "").ffill().factorize()[0]
    values = np.column_stack([_numbers(table, position) for position in choice.positions])
    log = Log(values, table.cells.index.to_numpy(), clock.seconds, episode, episode, table.notes)
    segments.put_in_order(log)
    if options.resample and (not timed or options.keys):
        raise MbrlError("--resample needs --time or --step-seconds, and cannot keep flag columns. Change the options.")
    missing = np.isnan(log.values).any(1) | np.isnan(log.seconds)
    log.leave_out(missing, "with a missing value", cut=not options.resample)
    step = None
    if timed and log.joined.any():
        resolution = segments.settle_shared_stamps(log, clock.resolution)
        step = segments.cut_at_gaps(log, resolution, options.max_gap, options.resample or 0)
    frozen = segments.frozen_rows(log, len(choice.named("state")), options.frozen_rows)
    log.leave_out(frozen, "with every sensor frozen for long (see --frozen-rows)")
    if options.resample and step:
        if options.resample < step / 2:
            raise MbrlError(
                f"--resample {options.resample:g} would invent rows: the log's step is {step:g} s. Raise it."
            )
        segments.resample(log, options.resample, choice.having("state", "context"), choice.having("setpoint"))
    log.cut((log.values[:-1, choice.having(*FLAGS)] != 0).any(1))
    log.leave_out(~np.append(log.joined, False) & ~np.append(False, log.joined), "standing alone between two breaks")
    return log, options.resample or options.step_seconds or step


def _numbers(table: Table, position: int) -> NDArray[np.float64]:
    values, name = table.numbers(position), table.names[position]
    unread = as_text(table.cells[position][np.isnan(values)])
    unread = unread[~unread.str.lower().isin(["", "nan", "na", "n/a", "null"])]
    known = np.isfinite(values).sum()
    if len(unread):
        found = f"Column '{name}' holds text such as '{unread.iloc[0][:40]}' on {list_rows(unread.index, 'line')}"
        if len(unread) > known:
            raise MbrlError(f"{found}. Name a column of numbers, or replace the text.")
        table.notes.append(f"{found}, which counts as missing.")
    coded = np.isin(values, MISSING_CODES)
    real = values[~coded & np.isfinite(values)]
    if coded.any() and len(real) and values[coded].max() < real.min() - 2 * np.ptp(real):
        table.notes.append(f"In column '{name}', {values[coded][0]:g} counts as a logger's code for a missing value.")
        values[coded] = np.nan
    if known < 2:
        raise MbrlError(f"Column '{name}' is empty, or filled only once. Name another.")
    return values


def _refuse_copies(log: Log, choice: Choice) -> None:
    """A copy may be rounded, or in units a power of ten apart. Other linear ties may be a real controller."""
    values = log.values[:: max(1, len(log.values) // 100_000)]
    observed = np.flatnonzero(choice.having("state", "context", "setpoint"))
    for observation, action in itertools.product(observed, np.flatnonzero(choice.having("action"))):
        seen, applied = values[:, observation], values[:, action]
        if np.ptp(seen) and np.ptp(applied):
            scale = 10 ** np.round(np.log10(seen.std() / applied.std()))
            if (np.abs(seen - scale * applied) <= 0.02 * seen.std()).mean() > 0.99:
                raise MbrlError(
                    f"The observation '{choice.names[observation]}' merely copies the action '{choice.names[action]}', "
                    "so a policy would learn to repeat it. Leave that observation out."
                )


def _warn_of_lost_precision(log: Log, choice: Choice) -> None:
    for name, column in zip(choice.names, log.values.T, strict=True):
        if 0 < column.std() < 1e-5 * np.abs(column).max():
            log.notes.append(
                f"'{name}' varies too little for its size to keep 3 digits in float32. Subtract an offset."
            )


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
