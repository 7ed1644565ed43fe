"""A core made of identified state-space models, which may differ in order, dead time and nonlinearity."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.dynamics.core import LATENT_LIMIT, Core
from mbrl.dynamics.spec import ModelSpec

if TYPE_CHECKING:
    from mbrl.identification.matrices import Matrices

_LOST, _SHORT_WINDOW = 0.5, 16  # deviations of a reading, and rows
_ROUNDING = 2.0**-21  # of a float32 reading, with some room


class StateSpace(Core):
    """The equations are those of `Matrices`. The noise is the error of the last prediction, read off the observation.

    The members' states mean different things. So the memory holds them all, and each filters whatever is observed:
    rollouts can then be averaged, or pass from one member to another.
    """

    into: Tensor
    kinds: Tensor
    outof: Tensor
    gain: Tensor
    window_gains: Tensor
    shift: Tensor  # the places in [this drive, earlier drives] of the next step's earlier drives

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        members, order, (units,), outputs = spec.members, spec.hidden_states, spec.hidden, self.state_size
        self.input_size = outputs + len(self.context) + self.action_size
        # As (column, age), with the actions' columns first.
        self.taps = [(column, 0) for column in (*range(self.action_size, len(spec.lags)), *range(self.action_size))]
        self._earlier = [(column, age) for column, lag in enumerate(spec.lags) for age in range(1, lag + 1)]
        self.taps += self._earlier
        shift = [self.taps.index((column, age - 1)) for column, age in self._earlier]
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.long), persistent=False)
        width = order + len(self.taps) + 1
        self.register_buffer("into", torch.zeros(members, width, units))
        self.register_buffer("kinds", torch.zeros(members, 3, units))
        self.register_buffer("outof", torch.zeros(members, width + units, order + outputs))
        self.register_buffer("gain", torch.zeros(members, outputs, order))
        self.register_buffer("window_gains", torch.zeros(members, spec.history + 1 - max(spec.lags), outputs, order))

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        return len(self.gain) * self.spec.hidden_states + len(self.shift)

    def load(self, members: Sequence["Matrices"]) -> None:
        """Smaller members are padded with zeros."""
        order = self.spec.hidden_states
        for at, member in enumerate(members):
            own, units = member.gain.shape[1], member.kinds.shape[1]
            rows = np.r_[:own, order : order + len(self.taps) + 1 + units]
            into, kinds, outof, gain, window_gains = (torch.from_numpy(part).float() for part in member)
            self.into[at, rows[: len(into)], :units], self.kinds[at, :, :units] = into, kinds
            self.outof[at, rows, :own], self.outof[at, rows, order:] = outof[:, :own], outof[:, own:]
            self.gain[at, :, :own], self.window_gains[at, ..., :own] = gain, window_gains

    def _apply_members(self, hidden: Tensor, taps: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's change and output, as [members, rows, ·]. `taps` ends in a one."""
        signals = torch.cat([hidden, taps.expand(len(hidden), -1, -1)], -1)
        if self.into.shape[-1]:
            z, kinds = torch.bmm(signals, self.into), self.kinds[:, :, None]
            units = (z.tanh() * kinds[:, 0]).addcmul(z.pow(3), kinds[:, 1]).addcmul(functional.softplus(z), kinds[:, 2])
            signals = torch.cat([signals, units], -1)
        change, output = torch.bmm(signals, self.outof).split_with_sizes([hidden.shape[-1], self.state_size], -1)
        return change, output

    def first_memory(self, seen: Tensor, actions: Tensor) -> Tensor:
        memory, error = self._filtered(seen, actions)
        # A nonlinear filter can lose its way if the window opens on a rare transient, which a shorter one leaves out.
        if (lost := error.abs().amax((0, 2)) > _LOST).any():
            later = actions[lost]
            later[:, : -max(self.spec.lags) - _SHORT_WINDOW] = torch.nan
            memory[lost] = self._filtered(seen[lost], later)[0]
        return memory

    def _filtered(self, seen: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The memory at the window's last row, and each member's error there."""
        history, known = self.spec.history, ~actions[..., 0].isnan()
        # The first known action stands for those before it.
        times = torch.arange(history, device=seen.device).maximum(history - known.sum(1, keepdim=True).clamp(min=1))
        inputs = torch.cat([self.scales.encode_past(actions), seen[:, :-1, self.context]], -1)
        inputs = inputs.take_along_dim(times[..., None], 1)
        columns, ages = torch.tensor(self.taps, device=seen.device).T
        rows = torch.arange(max(self.spec.lags), history + 1, device=seen.device)
        taps = functional.pad(inputs[:, (rows[:, None] - ages).clamp(max=history - 1), columns], (0, 1), value=1.0)
        known = functional.pad(known, (0, 1), value=True)[:, rows]
        counts, readings = known.cumsum(1) - known.long(), seen[:, rows][..., self.states]
        hidden = seen.new_zeros(len(self.gain), len(seen), self.spec.hidden_states)
        for row in range(int((~known).sum(1).min()), len(rows)):
            error = readings[:, row] - self._apply_members(hidden, taps[:, row])[1]
            moved = hidden + (error[..., None] * self.window_gains[:, counts[:, row]]).sum(-2)
            if row < len(rows) - 1:
                change, output = self._apply_members(moved, taps[:, row])
                moved = self._moved(moved, change, readings[:, row] - output)
            hidden = torch.where(known[:, row, None], moved.clamp(-LATENT_LIMIT, LATENT_LIMIT), hidden)
        return torch.cat([hidden.transpose(0, 1).flatten(1), taps[:, -1, -1 - len(self.shift) : -1]], -1), error

    def _moved(self, hidden: Tensor, change: Tensor, error: Tensor) -> Tensor:
        return torch.baddbmm(hidden + change, error, self.gain).clamp(-LATENT_LIMIT, LATENT_LIMIT)

    def inputs(self, seen: Tensor, acted: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return seen if seen.shape[-1] == self.state_size else seen[..., self.states], self.drive(seen, acted, [])

    def advance(
        self, now: Tensor, std: Tensor, latent: Tensor, drive: Tensor, memory: Tensor, limits: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, None]:
        members, tracks, order = len(self.gain), memory.shape[:-1], self.spec.hidden_states
        hidden, earlier = memory.flatten(0, 1).split_with_sizes([members * order, len(self.shift)], -1)
        hidden = hidden.unflatten(-1, (members, order)).transpose(0, 1)
        taps = functional.pad(torch.cat([drive.flatten(0, 1), earlier], -1), (0, 1), value=1.0)
        change, output = self._apply_members(hidden, taps)
        # A reading that is held at a limit, or only rounded, is no news. A precise filter would make much of it.
        mean, now = self.scales.observation.mean[self.states], now.flatten(0, 1)
        error = now - torch.addcmul(mean, output, std).clamp(*limits)
        error = error * (error.abs() > _ROUNDING * (now.abs() + std)) * self.state_scale
        hidden = self._moved(hidden, change, error)
        own = self._apply_members(hidden, taps)[1].unflatten(1, tracks).diagonal().permute(2, 0, 1)
        memory = torch.cat([hidden.transpose(0, 1).flatten(1), taps[:, self.shift]], -1).unflatten(0, tracks)
        return torch.addcmul(mean, own, std), memory, None

    def in_use(self) -> Tensor:
        own = torch.eye(len(self.gain), device=self.gain.device).repeat_interleave(self.spec.hidden_states, 1)
        return functional.pad(functional.pad(own, (self.state_size, 0)), (0, len(self.shift)), value=1.0)

    def keep(self, members: Sequence[int]) -> None:
        for name in ("into", "kinds", "outof", "gain", "window_gains"):
            setattr(self, name, getattr(self, name)[list(members)])
