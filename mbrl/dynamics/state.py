"""What a rollout carries from step to step."""

from typing import NamedTuple

import torch
from torch import Tensor


class State(NamedTuple):
    """Raw units. Leading axes are [batch] for rows that all members share, else [members, batch]."""

    observation: Tensor
    memory: Tensor  # sensor noise, hidden state and recent actions; zero columns wide without history
    # [batch, steps, columns]: context and set-points to replay, in observation order. They hold once it runs out.
    upcoming: Tensor

    def expand(self, members: int) -> "State":
        """Give each member its own copy of the rows."""
        shape = (members, self.observation.shape[-2], -1)
        return State(self.observation.expand(shape), self.memory.expand(shape), self.upcoming)

    def mean(self) -> "State":
        """Average the members."""
        return State(self.observation.mean(0), self.memory.mean(0), self.upcoming)

    def pick(self, member: Tensor) -> "State":
        """Keep one member for each row. `member` is [batch]."""
        rows = torch.arange(len(member), device=member.device)
        return State(self.observation[member, rows], self.memory[member, rows], self.upcoming)

    def rows(self, chosen: Tensor | slice) -> "State":
        return State(self.observation[..., chosen, :], self.memory[..., chosen, :], self.upcoming[chosen])


class Step(NamedTuple):
    state: State  # [members, batch, size]
    reward: Tensor | None  # [members, batch]; None for a log without a reward
    termination: Tensor  # [members, batch], a probability
