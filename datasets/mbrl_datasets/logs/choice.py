"""The columns of a table that the user has named, and their roles."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.expression import RewardExpression, quoting_pi
from mbrl_datasets.logs.listing import FLAGS
from mbrl_datasets.logs.table import Table, same_words
from mbrl_datasets.options import ReadOptions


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
            raise MbrlError(f"For a table, --key maps only terminals, timeouts and dones, not {min(unknown)}.")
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
        text = text if whole is not None else quoting_pi(text, map(same_words, self.table.names))
        expression = RewardExpression(text if whole is None else f"`{whole if text.isdecimal() else text}`")
        renamed = {}
        for name in expression.columns:
            if (position := self.table.find(name)) not in self.positions:
                self._add(position, name, "reward")
            renamed[name] = self.names[self.positions.index(position)]
        return expression.substitute(renamed)
