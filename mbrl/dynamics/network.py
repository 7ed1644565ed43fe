"""The learned part of a model, in standard units: scales, the history encoder and the family."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mbrl.dynamics.families import Family, Ports, family_type
from mbrl.dynamics.scales import Scales
from mbrl.dynamics.spec import ModelSpec
from mbrl.dynamics.timescales import time_scales
from mbrl.dynamics.windows import logged_window, subsample
from mbrl.nets.scaling import Standardiser
from mbrl_datasets.dataset import Dataset

LATENT_LIMIT = 1e3  # keeps an unstable rollout finite
_ENCODER_ROWS = 4096


class Encoder(nn.Module):
    """Estimates the sensor noise and the hidden state from a window, linearly.

    Members share it, so that their hidden states mean the same, and can be averaged or swapped mid-rollout.
    """

    def __init__(self, spec: ModelSpec, inputs: int, outputs: int) -> None:
        super().__init__()
        self.scale = Standardiser(inputs)
        # One copy for each member, averaged, since gradients are clipped along a member axis.
        self.weight = nn.Parameter(torch.zeros(spec.members, inputs + 1, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return functional.pad(self.scale(features), (0, 1), value=1.0) @ self.weight.mean(0)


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


class Network(nn.Module):
    """latent′ = latent + change(latent, drive). The latent is the standardised state, then any hidden state."""

    states: Tensor
    context: Tensor
    rate: Tensor  # each latent column's change for one unit of the family's output
    drift: Tensor
    means: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.scales = spec, Scales(spec)
        states, context = spec.spaces.columns("state"), spec.spaces.columns("context")
        self.state_size, self.action_size = len(states), len(self.scales.action.mean)
        drive = len(context) + self.action_size * (1 + len(spec.delays))
        self.ports = Ports(len(states) + spec.hidden_states, drive, spec.reward == "joint")
        self.family: Family = family_type(spec.family)(spec, self.ports)
        self.register_buffer("means", pooling(spec.history), persistent=False)
        features = len(states) + len(self.means) * (len(states) + len(context) + self.action_size)
        self.encoder = Encoder(spec, features, self.ports.latent) if spec.history else None
        self.register_buffer("states", torch.tensor(states, dtype=torch.long), persistent=False)
        self.register_buffer("context", torch.tensor(context, dtype=torch.long), persistent=False)
        self.register_buffer("rate", torch.ones(self.ports.latent))
        self.register_buffer("drift", torch.zeros(self.ports.latent))

    @property
    def state_scale(self) -> Tensor:
        """One over each state column's deviation."""
        return self.scales.observation.inverse_std[self.states]

    def fit_scales(self, dataset: Dataset) -> None:
        scales, size = self.scales, self.state_size
        scales.fit(dataset)
        self.family.rescale(scales)
        inverse_std = self.state_scale
        self.rate[:size], self.drift[:size] = scales.change.std * inverse_std, scales.change.mean * inverse_std
        if self.encoder is not None:
            speed = torch.from_numpy(time_scales(dataset, dataset.has_next).speed).float()
            # Hidden states start with a range of speeds, from that of the fastest column upwards.
            hidden = (speed.max() * torch.logspace(0, 2, self.spec.hidden_states, 2)).clamp(max=0.5)
            self.rate.copy_(torch.cat([torch.minimum(speed, self.rate[:size]), hidden]))
            rows = subsample(np.flatnonzero(dataset.has_next), _ENCODER_ROWS)
            observations, actions, _ = logged_window(dataset, rows, self.spec.history, 0)
            features = self.features(scales.observation(observations), scales.encode_past(actions), self.means)
            self.encoder.scale.fit(features.numpy())

    def features(self, observations: Tensor, actions: Tensor, means: Tensor) -> Tensor:
        inputs = torch.cat([observations[..., :-1, self.context], actions], -1)
        return window_features(observations[..., self.states], inputs, means)

    def estimate(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The latent at a window's last row, from standardised observations and the encoded actions between them."""
        now = observations[..., -1, self.states]
        if self.encoder is None:
            return now
        estimates = self.encoder(self.features(observations, actions, self.means))
        correction, hidden = estimates.split_with_sizes([self.state_size, self.spec.hidden_states], -1)
        step = self.scales.change.std * self.state_scale
        return torch.cat([now + correction * step, hidden], -1)

    def drive(self, observation: Tensor, action: Tensor, earlier: list[Tensor]) -> Tensor:
        """Context, the action and the delayed actions. Set-points never get here."""
        parts = [observation[..., self.context], action] if len(self.context) else [action]
        return torch.cat(parts + earlier, -1) if len(parts + earlier) > 1 else action

    def forward(self, latent: Tensor, drive: Tensor) -> tuple[Tensor, Tensor | None]:
        """The latent's change, and the standardised reward if the family gives it. Shapes: [members, batch, ·]."""
        outputs = self.family(torch.cat([latent, drive], -1))
        if not self.ports.reward:
            return torch.addcmul(self.drift, outputs, self.rate), None
        return torch.addcmul(self.drift, outputs[..., :-1], self.rate), outputs[..., -1]
