"""A core that gradient descent trains: a family, and an encoder of the history."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mbrl.dynamics.core import LATENT_LIMIT, Core
from mbrl.dynamics.families import Family, Ports, family_type
from mbrl.dynamics.spec import ModelSpec
from mbrl.dynamics.timescales import time_scales
from mbrl.dynamics.windows import logged_window, subsample
from mbrl.nets.mlp import keep_members
from mbrl.nets.scaling import Standardiser
from mbrl_datasets.dataset import Dataset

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


class Network(Core):
    """latent′ = latent + change(latent, drive). The latent is the standardised state, then any hidden state."""

    rate: Tensor  # each latent column's change for one unit of the family's output
    drift: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        states, context = self.state_size, len(self.context)
        drive = context + self.action_size * (1 + len(spec.delays))
        self.ports = Ports(states + spec.hidden_states, drive, spec.reward == "joint")
        self.family: Family = family_type(spec.family)(spec, self.ports)
        features = states + len(self.means) * (states + context + self.action_size)
        self.encoder = Encoder(spec, features, self.ports.latent) if spec.history else None
        self.register_buffer("rate", torch.ones(self.ports.latent))
        self.register_buffer("drift", torch.zeros(self.ports.latent))
        # The memory holds sensor noise, hidden state and recent actions.
        recent = max(spec.delays, default=0) * self.action_size
        self._memory_parts = [states if spec.history else 0, spec.hidden_states, recent]
        self.memory_size, self.input_size = sum(self._memory_parts), self.ports.inputs

    def constants(self) -> dict[str, float]:
        return self.family.constants()

    def fit_scales(self, dataset: Dataset) -> None:
        scales, size = self.scales, self.state_size
        super().fit_scales(dataset)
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

    def estimate(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The latent at a window's last row, from standardised observations and the encoded actions between them."""
        now = observations[..., -1, self.states]
        if self.encoder is None:
            return now
        estimates = self.encoder(self.features(observations, actions, self.means))
        correction, hidden = estimates.split_with_sizes([self.state_size, self.spec.hidden_states], -1)
        step = self.scales.change.std * self.state_scale
        return torch.cat([now + correction * step, hidden], -1)

    def forward(self, latent: Tensor, drive: Tensor) -> tuple[Tensor, Tensor | None]:
        """The latent's change, and the standardised reward if the family gives it. Shapes: [members, batch, ·]."""
        outputs = self.family(torch.cat([latent, drive], -1))
        if not self.ports.reward:
            return torch.addcmul(self.drift, outputs, self.rate), None
        return torch.addcmul(self.drift, outputs[..., :-1], self.rate), outputs[..., -1]

    def first_memory(self, seen: Tensor, actions: Tensor) -> Tensor:
        past = self.scales.encode_past(actions)
        clean, hidden = self.estimate(seen, past).split_with_sizes(self._memory_parts[:2], -1)
        recent = past.flip(1).flatten(1)[:, : self._memory_parts[2]]
        return torch.cat([seen[:, -1, self.states] - clean, hidden, recent], -1)

    def inputs(self, seen: Tensor, acted: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        latent, earlier = seen if seen.shape[-1] == self.state_size else seen[..., self.states], []
        if self.memory_size:
            error, hidden, recent = memory.split_with_sizes(self._memory_parts, -1)
            latent = torch.cat([latent - error, hidden], -1)
            earlier = [recent.narrow(-1, (age - 1) * self.action_size, self.action_size) for age in self.spec.delays]
        return latent, self.drive(seen, acted, earlier)

    def advance(
        self, now: Tensor, std: Tensor, latent: Tensor, drive: Tensor, memory: Tensor, limits: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        change, reward = self(latent, drive)
        if self.memory_size:
            error, hidden, recent = memory.split_with_sizes(self._memory_parts, -1)
            now, acted = now - error * std, drive.narrow(-1, len(self.context), self.action_size)
            hidden = (hidden + change[..., self.state_size :]).clamp(-LATENT_LIMIT, LATENT_LIMIT)
            recent = torch.cat([acted, recent], -1)[..., : recent.shape[-1]]
            memory = torch.cat([torch.zeros_like(error), hidden, recent], -1)
        return torch.addcmul(now, change[..., : self.state_size], std), memory, reward

    def misread(self, memory: Tensor, sensor: Tensor) -> Tensor:
        return torch.cat([sensor, memory[..., self.state_size :]], -1)

    def keep(self, members: Sequence[int]) -> None:
        keep_members(self.family, members)
        if self.encoder:
            self.encoder.weight.data = self.encoder.weight.data.mean(0).repeat(len(members), 1, 1)
