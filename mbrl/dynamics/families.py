"""Model families. Each maps standardised inputs to the standardised change of the state."""

import pkgutil
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mbrl.dynamics.scales import Scales
from mbrl.dynamics.spec import ModelSpec
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl_datasets.metadata import Spaces

# A folder names its family, never the code to run.
_FAMILIES = {
    "linear": "mbrl.dynamics.families:Linear",
    "ensemble": "mbrl.dynamics.families:Feedforward",
    "mlp": "mbrl.dynamics.families:Feedforward",
    "odenet": "mbrl.dynamics.ode:ODENet",
    "odegbm": "mbrl.dynamics.ode:ODENet",
    "nodae": "mbrl.dynamics.ode:NODAE",
    "priorgbm": "mbrl.dynamics.prior:Prior",
}


class Ports(NamedTuple):
    """Inputs are `latent` state columns, then `drive` columns. Outputs are `latent` changes, then any reward."""

    latent: int
    drive: int
    reward: bool

    @property
    def inputs(self) -> int:
        return self.latent + self.drive

    @property
    def outputs(self) -> int:
        return self.latent + self.reward


class Family(nn.Module):
    """`forward` maps [members, batch, inputs] to [members, batch, outputs]. Every parameter has a member axis."""

    capturable = True  # false if a step reads values back from the device

    @classmethod
    def options(cls, spaces: Spaces, settings: Any) -> dict[str, Any]:
        """What the model's spec must keep of this family's own settings."""
        return {name: value for name, value in settings.as_dict().items() if name in ("solver", "latent", "trees")}

    def rescale(self, scales: Scales) -> None:
        """Called when the model's scales change."""

    def constants(self) -> dict[str, float]:
        """Fitted values that have a physical meaning."""
        return {}

    def penalty(self, inputs: Tensor) -> Tensor | None:
        """A loss of the family's own, for each member."""
        return None


class Feedforward(Family):
    def __init__(self, spec: ModelSpec, ports: Ports) -> None:
        super().__init__()
        self.net = MLP(MLPSpec((ports.inputs, *spec.hidden, ports.outputs), (spec.members,), spec.activation))
        self.linear = None
        if spec.history:
            # Plants are nearly linear, and their logs short: a direct path extrapolates better.
            leak = -torch.eye(ports.inputs, ports.outputs)
            leak[: ports.latent - spec.hidden_states] = leak[ports.latent :] = 0  # hidden states start stable
            self.linear = nn.Parameter(leak.repeat(spec.members, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.net(inputs)
        return outputs if self.linear is None else torch.baddbmm(outputs, inputs, self.linear)


class Linear(Family):
    """Fitted in closed form."""

    def __init__(self, spec: ModelSpec, ports: Ports) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(spec.members, ports.inputs, ports.outputs))
        self.bias = nn.Parameter(torch.zeros(spec.members, 1, ports.outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


def family_type(name: str) -> Any:
    return pkgutil.resolve_name(_FAMILIES[name])
