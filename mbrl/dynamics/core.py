"""What the learned part of every model has: its columns, their scales, and one way to be stepped."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mbrl.dynamics.scales import Scales
from mbrl.dynamics.spec import ModelSpec
from mbrl_datasets.dataset import Dataset

LATENT_LIMIT = 1e3  # keeps an unstable rollout finite


def pooling(history: int) -> Tensor:
    """Means over a window's last step, the one before, the 2 before that, then 4, 8, …, as [means, history].

    They keep a long window's weights few.
    """
    group = torch.arange(history, 0, -1).log2().ceil()
    members = (group == group.unique()[:, None]).float()
    return members / members.sum(1, keepdim=True)


def window_features(states: Tensor, inputs: Tensor, means: Tensor) -> Tensor:
    """The last state, and means of the earlier ones relative to it and of the inputs between them."""
    past = torch.cat([states[..., :-1, :] - states[..., -1:, :], inputs], -1)
    return torch.cat([states[..., -1, :], (means @ past).flatten(-2)], -1)


class Core(nn.Module):
    """Its inputs are standardised. A `latent` is the state as the core sees it, and a `drive` is what moves it."""

    states: Tensor
    context: Tensor
    means: Tensor
    memory_size: int
    input_size: int  # of the latent and the drive

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.scales = spec, Scales(spec)
        states, context = spec.spaces.columns("state"), spec.spaces.columns("context")
        self.state_size, self.action_size = len(states), len(self.scales.action.mean)
        self.register_buffer("means", pooling(spec.history), persistent=False)
        self.register_buffer("states", torch.tensor(states, dtype=torch.long), persistent=False)
        self.register_buffer("context", torch.tensor(context, dtype=torch.long), persistent=False)

    @property
    def state_scale(self) -> Tensor:
        """One over each state column's deviation."""
        return self.scales.observation.inverse_std[self.states]

    def fit_scales(self, dataset: Dataset) -> None:
        self.scales.fit(dataset)

    def constants(self) -> dict[str, float]:
        """Fitted values that have a physical meaning."""
        return {}

    def features(self, observations: Tensor, actions: Tensor, means: Tensor) -> Tensor:
        inputs = torch.cat([observations[..., :-1, self.context], actions], -1)
        return window_features(observations[..., self.states], inputs, means)

    def drive(self, observation: Tensor, action: Tensor, earlier: list[Tensor]) -> Tensor:
        """Context, the action and the delayed actions. Set-points never get here."""
        parts = [observation[..., self.context], action] if len(self.context) else [action]
        return torch.cat(parts + earlier, -1) if len(parts + earlier) > 1 else action

    def first_memory(self, seen: Tensor, actions: Tensor) -> Tensor:
        """From `history` + 1 observations, and the raw actions between them. Those before the episode are NaN."""
        raise NotImplementedError

    def inputs(self, seen: Tensor, acted: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The latent and the drive."""
        raise NotImplementedError

    def advance(
        self, now: Tensor, std: Tensor, latent: Tensor, drive: Tensor, memory: Tensor, limits: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The next state columns, memory and any standardised reward. `now` and `limits` are raw, like the first."""
        raise NotImplementedError

    def misread(self, memory: Tensor, sensor: Tensor) -> Tensor:
        """The memory, once this noise is added to the reading."""
        return memory

    def in_use(self) -> Tensor:
        """Which of the state columns and the memory each member's noise-free run depends on, as [members, ·]."""
        return self.means.new_ones(self.spec.members, self.state_size + self.memory_size)

    def keep(self, members: Sequence[int]) -> None:
        raise NotImplementedError
