"""A team's policies as one controller, on joint rows."""

from torch import Tensor

from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.own import Net
from mbrl.nets.team import by_agent
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.teams import agent_spaces


class TeamController(ActorController):
    """The network has one member for each agent, which sees only that agent's columns."""

    kind = "team"

    def __init__(self, spaces: Spaces, features: Features, net: Net, deviations: tuple[float, ...] = ()) -> None:
        super().__init__(spaces, features, net, deviations)
        self.is_stochastic = True

    def outputs(self, features: Tensor) -> Tensor:
        """Every agent's means, then every agent's log-deviations."""
        outputs = self.net(by_agent(features.reshape(-1, features.shape[-1]), len(self.spaces.agents)))
        return outputs.unflatten(-1, (2, -1)).permute(1, 2, 0, 3).reshape(*features.shape[:-1], -1)

    def agent(self, index: int) -> ActorController:
        """One agent's policy, as an ordinary controller."""
        spaces = agent_spaces(self.spaces, index)
        features = Features(spaces, FeatureSpec())
        joint = self.features.observation_scale.state_dict()
        own = {name: columns.view(len(self.spaces.agents), -1)[index] for name, columns in joint.items()}
        features.observation_scale.load_state_dict(own)
        return ActorController(spaces, features, self.net.select(index))
