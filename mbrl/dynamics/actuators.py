"""Ways in which a real plant's inputs differ from what its controller asks for."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mbrl.nets.scaling import ActionScale


class Actuators(NamedTuple):
    """The plant feels gain · (an earlier action) + offset, within the bounds. Each is [rows, actions].

    A queue is the latest actions, oldest first: [..., rows, actions, length].
    """

    gain: Tensor
    offset: Tensor
    delay: Tensor  # in places of the queue; a fraction blends two actions

    @property
    def queue_length(self) -> int:
        return max(2, math.ceil(self.delay.max()) + 1)

    def rows(self, chosen: Tensor) -> "Actuators":
        return Actuators(*(part[chosen] for part in self))

    def felt(self, queue: Tensor, bounds: ActionScale) -> Tensor:
        ages = torch.arange(queue.shape[-1] - 1, -1, -1, device=queue.device)
        delayed = (queue * (1 - (ages - self.delay[..., None]).abs()).relu()).sum(-1)
        return torch.addcmul(self.offset, self.gain, delayed).clamp(bounds.low, bounds.high)


def pushed(queue: Tensor, action: Tensor) -> Tensor:
    return torch.cat([queue[..., 1:], action[..., None]], -1)
