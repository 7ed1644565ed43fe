"""Replay for a run that keeps gaining data: rings side by side in one table, sampled in chosen shares."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mbrl.replay.priorities import Priorities
from mbrl.replay.transitions import Batch, Transitions

_ADMITTED_AT_ONCE = 1 << 16


class Draw(NamedTuple):
    rings: Tensor
    places: Tensor
    weigh: Callable[[Tensor], Tensor] | None


class ReplayBuffer(Transitions):
    """Each ring keeps its newest rows. Sampling has fixed shapes and reads only tensors that change in place."""

    def __init__(
        self, example: Batch, capacities: Sequence[int], device: torch.device, priorities: Priorities | None = None
    ) -> None:
        super().__init__(example, device)
        self.table = self.table.new_empty(sum(capacities), self.table.shape[1])
        self.capacities, self.priorities = list(capacities), priorities
        self.written = [0] * len(capacities)  # rows ever added, so also the number of the next
        self._firsts = [0, *itertools.accumulate(capacities[:-1])]
        self._first_rows = torch.tensor(self._firsts, device=device)
        self._sizes = torch.ones_like(self._first_rows)
        self._thresholds = torch.ones(len(capacities) - 1, device=device)
        self._continues = torch.zeros(len(self.table), dtype=torch.bool, device=device)

    def size(self, ring: int) -> int:
        return min(self.written[ring], self.capacities[ring])

    def add(self, ring: int, batch: Batch, first: int | None = None, continues: Tensor | None = None) -> None:
        """Append rows, or with `first`, write them from that number on. A row written again keeps its priority.

        `continues` marks those whose episode goes on in the next row.
        """
        capacity, rows = self.capacities[ring], self.pack(batch).to(self.table.device)
        stop = (self.written[ring] if first is None else first) + len(rows)
        kept = slice(max(0, len(rows) - capacity), None)
        places = torch.arange(stop - len(rows), stop, device=rows.device)[kept] % max(capacity, 1)
        self.table[self._firsts[ring] + places] = rows[kept]
        self._continues[self._firsts[ring] + places] = False if continues is None else continues[kept].to(rows.device)
        if self.priorities is not None:
            for new in places[max(0, len(places) - (stop - self.written[ring])) :].split(_ADMITTED_AT_ONCE):
                self.priorities.admit(ring, new)
        self.written[ring] = stop
        self._sizes[ring] = max(1, self.size(ring))

    def clear(self, ring: int) -> None:
        self.written[ring] = 0
        if self.priorities is not None:
            self.priorities.clear(ring)

    def mix(self, weights: Sequence[float]) -> list[float]:
        """Draw from each ring in proportion to its weight, and never from an empty one. Returns the shares."""
        weights = [weight if self.size(ring) else 0.0 for ring, weight in enumerate(weights)]
        shares = [weight / sum(weights) for weight in weights]
        self._thresholds.copy_(torch.tensor([*itertools.accumulate(weights)][:-1]) / sum(weights))
        return shares

    def draw(self, count: int) -> Draw:
        device, priorities = self.table.device, self.priorities
        rings = torch.bucketize(torch.rand(count, device=device), self._thresholds, right=True)
        if priorities is None:
            return Draw(rings, torch.randint(2**62, (count,), device=device) % self._sizes[rings], None)
        leaves = priorities.draw(rings)
        return Draw(rings, leaves % priorities.leaves, functools.partial(priorities.weigh, leaves, self._sizes[rings]))

    def rows(self, draw: Draw) -> Tensor:
        return self.table.index_select(0, self._first_rows[draw.rings] + draw.places)

    def following(self, draw: Draw) -> Draw:
        """Each row's successor, or the row itself where its episode ends or nothing newer is stored."""
        step = self._continues[self._first_rows[draw.rings] + draw.places]
        return draw._replace(places=(draw.places + step) % self._sizes[draw.rings])

    def sample(self, *shape: int) -> Batch:
        (count,) = shape
        draw = self.draw(count)
        return self.unpack(self.rows(draw))._replace(weigh=draw.weigh)
