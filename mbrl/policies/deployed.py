"""A controller as `act` and exports run it: in float64 where runtimes would disagree, or as bare arrays for speed."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mbrl.nets.controller import ActorController, Controller
from mbrl.nets.features import FeatureSpec
from mbrl.nets.mlp import MLP, MLPSpec

# Float32 arithmetic is good to about 2e-6 of an action's size, and runtimes must agree to 1e-5.
_LARGEST_FLOAT32_ACTION = 2.0
_CACHE_LINE = 64


class Precise(Controller):
    """A copy of a controller that computes in float64, and takes and gives float32."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.inner = copy.deepcopy(controller).double()
        self.spaces, self.state_size = controller.spaces, controller.state_size

    def forward(self, observation: Tensor, previous_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        action, next_state = self.inner(observation.double(), previous_action.double(), state.double())
        return action.float(), next_state.float()


def needs_float64(controller: Controller) -> bool:
    bounds = controller.spaces.action_low + controller.spaces.action_high
    is_large = max(map(abs, bounds), default=0) > _LARGEST_FLOAT32_ACTION
    return controller.spaces.is_pixels or (is_large and isinstance(controller, ActorController))


class PlainActor:
    """Standardise, ReLU layers, a tanh layer, then the range. NumPy does this in a fraction of torch's time."""

    def __init__(self, controller: ActorController) -> None:
        dtype = np.float64 if needs_float64(controller) else np.float32

        def arrays(*tensors: Tensor) -> list[NDArray[Any]]:
            return [_aligned(tensor.numpy(), dtype) for tensor in tensors]

        seen, bounds = controller.features.observation_scale, controller.features.action_scale
        assert isinstance(controller.net, MLP)
        (*hidden, (weight, bias)), actions = controller.net.layers, controller.spaces.action_size
        self.mean, self.inverse_std = arrays(seen.mean, seen.inverse_std)
        self.hidden = [arrays(weight[0], bias[0, 0], torch.zeros(bias.shape[-1])) for weight, bias in hidden]
        self.weight, self.bias = arrays(weight[0, :, :actions], bias[0, 0, :actions])
        self.centre, self.radius, self.low, self.high = arrays(bounds.centre, bounds.radius, bounds.low, bounds.high)

    @classmethod
    def of(cls, controller: Controller) -> "PlainActor | None":
        """None for a controller that does more."""
        if type(controller) is not ActorController or controller.spaces.discrete_actions:
            return None
        spec = controller.net.spec  # that of a user's own network is of another type
        return cls(controller) if controller.features.spec == FeatureSpec() and spec == MLPSpec(spec.sizes) else None

    def act(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        values = (observation - self.mean) * self.inverse_std
        for weight, bias, zeros in self.hidden:
            values = np.maximum(values.dot(weight) + bias, zeros)
        action = np.tanh(values.dot(self.weight) + self.bias) * self.radius + self.centre
        return np.asarray(np.minimum(np.maximum(action, self.low), self.high), np.float32)


def _aligned(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    """A copy that starts on a cache line, which is quicker to multiply."""
    room = np.empty(8 * values.size + _CACHE_LINE, np.uint8)
    copy: NDArray[Any] = np.ndarray(values.shape, dtype, room, -room.ctypes.data % _CACHE_LINE)
    copy[:] = values
    return copy
