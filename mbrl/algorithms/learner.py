"""What the loops need from an algorithm."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mbrl.nets.actor_critic import Critic
from mbrl.nets.controller import ActorController, Controller
from mbrl.nets.features import Features
from mbrl.nets.own import Net
from mbrl.replay.transitions import Sampler
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces


class Learner(nn.Module):
    """Networks, targets and optimisers of a stack of candidates, all in `state_dict()`."""

    labels: Sequence[str] = ()  # of the candidates, one for each member of the last member axis
    updates_per_call = 1  # an algorithm with a delayed actor makes several critic updates per call
    is_accelerable = True  # false when the update varies its shapes or reads values back
    needs_next_action = False  # batches then carry the logged next action

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        """Draw batches and learn from them. Returns detached losses, one per member."""
        raise NotImplementedError

    def prepare(self, calls_done: int) -> None:
        """Runs ahead of each call, outside any captured graph: the place for model rollouts."""

    def controller(self, member: int, spaces: Spaces, features: Features) -> Controller:
        """One candidate as it is now, sharing no weights with the learner: by default, its noise-free action."""
        return ActorController(spaces, features, self.actor_net.select(member), self.deviations)

    @property
    def actor_net(self) -> Any:
        """Its first outputs are the noise-free action before tanh."""
        return self.get_submodule("actor.net")

    @property
    def deviations(self) -> tuple[float, ...]:
        """Of a Gaussian about the actor's action, if the policy explores with that."""
        return ()

    @property
    def critic_net(self) -> Net | None:
        """What a policy keeps, for fine-tuning and `predict_value`."""
        return critic.net if isinstance(critic := getattr(self, "critic", None), Critic) else None

    def check(self, name: str) -> None:
        """Refuse what would make rehearsals leave a trace, or a resumed run differ."""
        if any(isinstance(value, torch.optim.Optimizer) for part in self.modules() for value in vars(part).values()):
            raise MbrlError(f"{name} holds a torch.optim optimiser, which no checkpoint sees. Use sizes.optimiser.")
