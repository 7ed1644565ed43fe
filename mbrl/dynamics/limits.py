"""Episodes that end exactly when a state column passes a limit, as at a trip or a fall.

A network would blur that edge, and with it the chance of crossing.
"""

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.dynamics.spec import Limit, ModelSpec
from mbrl_datasets.dataset import Dataset

_FEWEST_ENDS = 5  # for each limit; any one row is the furthest in some column
_MOST_LIMITS = 6
_BLUR = 0.005  # deviations, so that planners still get a gradient at the edge


def find_limits(dataset: Dataset) -> tuple[Limit, ...]:
    """None unless they explain every termination, and no other row is past them."""
    states, ends = dataset.spaces.columns("state"), dataset.terminals
    if not ends.any() or not dataset.has_next[ends].all() or not (goes_on := dataset.has_next & ~ends).any():
        return ()
    after = dataset.next_observations
    inside = [
        after.max(0, where=goes_on[:, None], initial=-np.inf),
        -after.min(0, where=goes_on[:, None], initial=np.inf),
    ]
    last = after[ends][:, states].astype(float)
    beyond = np.hstack([last - inside[0][states], -last - inside[1][states]])
    limits: list[Limit] = []
    while len(beyond):
        side = int((beyond > 0).sum(0).argmax())
        past, (is_low, column) = beyond[:, side] > 0, divmod(side, len(states))
        if past.sum() < _FEWEST_ENDS or len(limits) == _MOST_LIMITS:
            return ()
        sign = -1 if is_low else 1
        edge = sign * float(inside[is_low][states[column]] + beyond[past, side].min() / 2)
        limits.append(Limit(column, edge, sign / (_BLUR * float(after[:, states[column]].std()))))
        beyond = beyond[~past]
    return tuple(limits)


class PastLimits(nn.Module):
    """The logit of a termination, from the next state."""

    columns: Tensor
    edges: Tensor
    slopes: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        for name in ("column", "edge", "slope"):
            values = torch.tensor([getattr(limit, name) for limit in spec.limits])
            self.register_buffer(f"{name}s", values, persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        return ((states[..., self.columns] - self.edges) * self.slopes).amax(-1)
