"""A model's linear behaviour around a steady state."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State
from mbrl_datasets.errors import MbrlError, import_extra
from mbrl_datasets.labels import by_labels

Array = NDArray[np.float64]

_NEARBY = 0.05  # of the stored rows start the search for a steady state
_NEWTON_STEPS, _LONGEST_STEP, _STEADY = 20, 0.5, 1e-3
_STATE_FREEDOM = 0.01  # the state moves only where the actions cannot hold it
_FAINT = 1e-3  # of the strongest mode


class LocalModel(NamedTuple):
    """x′ = a·x + b·u and y = c·x, for deviations u of the actions and y of the state columns, in their own units."""

    a: Array
    b: Array
    c: Array
    observation: Array
    action: Array

    def frequency_response(self, radians: Array) -> NDArray[np.complex128]:
        """For radians per step, as [frequencies, states, actions]."""
        shifted = np.exp(1j * radians)[:, None, None] * np.eye(len(self.a)) - self.a
        return np.asarray(self.c @ np.linalg.solve(shifted, self.b), complex)

    def poles(self) -> NDArray[np.complex128]:
        """Those that an action stirs and a state shows, largest first. A dead time's are at zero, and left out."""
        if not len(self.a):
            return np.zeros(0, complex)
        poles, left, right = scipy.linalg.eig(self.a, left=True)
        overlap = np.abs((left.conj() * right).sum(0)).clip(1e-12)
        strength = np.linalg.norm(self.c @ right, axis=0) * np.linalg.norm(left.conj().T @ self.b, axis=1) / overlap
        strength = np.where(np.abs(poles) > 0.5, strength / np.abs(1 - poles).clip(_FAINT), 0)
        poles = poles[strength > _FAINT * strength.max()]
        return poles[np.argsort(-np.abs(poles), kind="stable")]


def operating_points(model: Model, levels: ArrayLike) -> Tensor:
    """Typical observations at these quantiles of the first state column."""
    logged = model.windows.observations[:, -1]
    first = logged[:, model.network.states[0]]
    wanted = first.quantile(torch.tensor(levels, dtype=first.dtype))
    nearest = (first - wanted[:, None]).abs().argsort(dim=1, stable=True)
    return logged[nearest[:, : max(1, round(_NEARBY * len(first)))]].mean(1)


def local_models(model: Model, observations: Tensor) -> list[LocalModel]:
    """Of a model with one member, on the CPU, at the steady state nearest each observation. Context is held."""
    network, windows, scales = model.network, model.windows, model.network.scales
    states, count = network.states, len(observations)
    distances = torch.cdist(
        *(scales.observation(part)[:, states] for part in (observations, windows.observations[:, -1]))
    )
    nearest = distances.argsort(dim=1, stable=True)[:, : max(1, round(_NEARBY * distances.shape[1]))]
    memory = model.start(*windows.at(nearest.flatten(), 0)).memory.unflatten(0, nearest.shape).median(1).values
    usual = (
        scales.encode_past(windows.actions[nearest]).mean((1, 2))
        if model.history
        else memory.new_zeros(count, network.action_size)
    )
    point = torch.cat([scales.observation(observations)[:, states], memory, usual], 1)
    sizes = [len(states), model.memory_size, network.action_size]
    order = sum(sizes[:2])

    def raw(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        standard, memory, action = point.split(sizes, -1)
        seen = (
            scales.observation(observations).repeat_interleave(len(point) // count, 0).index_copy(1, states, standard)
        )
        return scales.observation.restore(seen), memory, scales.action.restore(action)

    def moved(point: Tensor) -> Tensor:
        observation, memory, action = raw(point)
        after = model.step(
            State(observation, memory, point.new_zeros(len(point), 0, len(model.replayed))), action
        ).state
        return torch.cat([scales.observation(after.observation[0])[:, states], after.memory[0]], 1)

    def slopes(point: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            copies = point.repeat_interleave(order, 0).requires_grad_()
            after = moved(copies).view(count, order, order).diagonal(0, 1, 2)
            return after.detach().double(), torch.autograd.grad(after.sum(), copies)[0].view(count, order, -1).double()

    freedom = torch.ones(point.shape[1], dtype=torch.float64).index_fill(0, torch.arange(len(states)), _STATE_FREEDOM)
    for _ in range(_NEWTON_STEPS):
        after, jacobian = slopes(point)
        inverse = torch.linalg.pinv((jacobian - torch.eye(*jacobian.shape[1:])) * freedom, atol=1e-6)
        step = freedom * (inverse @ (point[:, :order] - after)[..., None])[..., 0]
        point = point + (step / (step.abs().amax(1, keepdim=True) / _LONGEST_STEP).clamp(min=1)).float()
        if step.abs().max() < _STEADY:
            break
    # One step makes the reading agree with the memory exactly, so that the noise stays out of the slopes.
    point = torch.cat([moved(point), point[:, order:]], 1)
    observation, _, action = (part.double().numpy() for part in raw(point))
    shows = np.eye(len(states), order) * scales.observation.std[states, None].numpy()
    return [
        _reachable(LocalModel(jacobian[:, :order], jacobian[:, order:] * scales.action.inverse_std.numpy(), shows, *at))
        for jacobian, *at in zip(slopes(point)[1].numpy(), observation, action, strict=True)
    ]


def _reachable(local: LocalModel) -> LocalModel:
    """Without the states that no action reaches, such as the noise's."""
    reached = local.b.any(1)
    for _ in local.a:
        reached |= local.a[:, reached].any(1)
    return local._replace(a=local.a[np.ix_(reached, reached)], b=local.b[reached], c=local.c[:, reached])


@torch.no_grad()
def control_system(model: Model, observation: ArrayLike | None) -> Any:
    spaces, control = model.spaces, import_extra("control", "control")
    if spaces.discrete_actions:
        raise MbrlError("A model with discrete actions has no linear form.")
    point = operating_points(model, [0.5])
    if observation is not None:
        point = torch.tensor(np.array(by_labels(observation, spaces.observation_names), np.float32)).reshape(1, -1)
        if point.shape[1] != spaces.observation_size or not point.isfinite().all():
            raise MbrlError(f"Give one finite value for each of {', '.join(spaces.observation_names)}.")
    (local,) = local_models(model, point)
    # python-control reads a dot as the end of a system's name.
    names = [[name.replace(".", "_") for name in part] for part in (spaces.action_names, spaces.observation_names)]
    outputs = [names[1][column] for column in spaces.columns("state")]
    return control.ss(*local[:3], 0, model.info.step_seconds or True, inputs=names[0], outputs=outputs)
