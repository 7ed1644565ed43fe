"""Transitions packed in one device tensor, so that a batch is a single gather."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Transitions of `features`, `action`, `reward`, `next_features` and `discount`, which is 0 after a termination.

    Vectors are [..., batch, size] and scalars [..., batch]. Actions are in [-1, 1].
    """

    features: Tensor
    action: Tensor
    reward: Tensor  # summed over the window, when it spans several steps
    next_features: Tensor
    discount: Tensor  # γᵏ for a window of k steps; 0 after a termination, never after a time limit
    next_action: Tensor | None = None  # the logged one, for learners that ask for it
    # Prioritised replay: takes the rows' absolute TD errors as their new priorities, and gives their loss weights.
    weigh: Callable[[Tensor], Tensor] | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [part for part in self if isinstance(part, Tensor)]

    @classmethod
    def of(cls, tensors: Iterable[Tensor]) -> "Batch":
        return cls(*tensors)  # type: ignore[arg-type]


# Takes the batch's shape: (batch,), or (*members, batch) for independent draws.
Sampler = Callable[..., Batch]


def draw(table: Tensor, *shape: int) -> Tensor:
    """Uniformly random rows, as [*shape, ...]."""
    rows = torch.randint(len(table), (math.prod(shape),), device=table.device)
    return table.index_select(0, rows).view(*shape, *table.shape[1:])


class Transitions:
    """A fixed set of transitions, sampled uniformly."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self._is_scalar = [part.ndim == 1 for part in batch.tensors]
        self._widths = [1 if part.ndim == 1 else part.shape[1] for part in batch.tensors]
        self.table = self.pack(batch).to(device)

    def __len__(self) -> int:
        return len(self.table)

    @staticmethod
    def pack(batch: Batch) -> Tensor:
        return torch.column_stack(batch.tensors)

    def unpack(self, table: Tensor) -> Batch:
        parts = zip(table.split_with_sizes(self._widths, -1), self._is_scalar, strict=True)
        return Batch.of(part.squeeze(-1) if is_scalar else part for part, is_scalar in parts)

    def sample(self, *shape: int) -> Batch:
        return self.unpack(draw(self.table, *shape))
