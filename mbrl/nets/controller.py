"""The torch side of a policy: one control step in the plant's units."""

from typing import Any, ClassVar, Self

import msgspec
import torch
from torch import Tensor, nn

from mbrl.config.user_code import stored_name
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.gaussian import squashed_gaussian
from mbrl.nets.own import Net, net_from_config
from mbrl_datasets.metadata import Spaces


class Controller(nn.Module):
    """`forward(observation, previous_action, state) -> (action, state)`, each shaped [..., batch, size].

    `previous_action` is the action really applied. A state of zeros starts an episode.
    """

    kind: ClassVar[str]  # as its folder names it
    spaces: Spaces
    state_size = 0
    is_stochastic = False  # whether it can `sample`
    period = 1  # steps between its readings of the sensors

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("mbrl."):
            cls.kind = stored_name(cls)

    def forward(self, observation: Tensor, previous_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def sample(
        self, observation: Tensor, previous_action: Tensor, state: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, with the action drawn from the policy's distribution by this standard normal noise."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """JSON values from which `from_config` builds a controller that can load this one's `state_dict`."""
        return {}

    @classmethod
    def from_config(cls, spaces: Spaces, config: dict[str, Any]) -> Self:
        return cls(spaces, **config)


class ActorController(Controller):
    """An actor's noise-free action. With member axes it acts for a stack of candidates.

    The network's first outputs are the action before tanh, or the logits of a discrete action. Further outputs are
    log-deviations before tanh. `deviations` are those of a Gaussian about the action, the same in every state.
    """

    kind = "actor"

    def __init__(self, spaces: Spaces, features: Features, net: Net, deviations: tuple[float, ...] = ()) -> None:
        super().__init__()
        self.spaces, self.features, self.net, self.deviations = spaces, features, net, deviations
        self.state_size, self.period = features.state_size, features.spec.period
        self.is_stochastic = bool(deviations or spaces.discrete_actions) or net.spec.sizes[-1] > spaces.action_size

    def forward(self, observation: Tensor, previous_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.features(observation, previous_action, state)
        outputs = self.outputs(features)
        if self.spaces.discrete_actions:
            return outputs.argmax(-1, keepdim=True), state
        return self.features.action_scale.restore(outputs[..., : self.spaces.action_size].tanh()), state

    def sample(
        self, observation: Tensor, previous_action: Tensor, state: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, state = self.features(observation, previous_action, state)
        outputs = self.outputs(features)
        if self.spaces.discrete_actions:
            return (outputs.softmax(-1).cumsum(-1)[..., :-1] < torch.special.ndtr(noise)).sum(-1, keepdim=True), state
        if self.deviations:
            action = outputs.tanh().addcmul(noise, noise.new_tensor(self.deviations))
        else:
            mean, log_std = squashed_gaussian(outputs)
            action = mean.addcmul(log_std.exp(), noise).tanh()
        return self.features.action_scale.restore(action), state

    def outputs(self, features: Tensor) -> Tensor:
        return self.net(features)

    def config(self) -> dict[str, Any]:
        deviations = {"deviations": self.deviations} if self.deviations else {}
        return msgspec.to_builtins({"features": self.features.spec, "net": self.net.spec, **deviations})

    @classmethod
    def from_config(cls, spaces: Spaces, config: dict[str, Any]) -> Self:
        features = Features(spaces, msgspec.convert(config["features"], FeatureSpec))
        deviations = msgspec.convert(config.get("deviations", ()), tuple[float, ...])
        return cls(spaces, features, net_from_config(config["net"]), deviations)
