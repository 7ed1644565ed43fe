"""The family whose next state comes from a known equation with unknown constants."""

import inspect
import pkgutil
from typing import Any

import torch
from torch import Tensor, nn

from mbrl.config.dynamics import PriorGBMConfig
from mbrl.config.user_code import import_from_here
from mbrl.dynamics import equations
from mbrl.dynamics.families import Family, Ports
from mbrl.dynamics.scales import Scales
from mbrl.dynamics.spec import ModelSpec
from mbrl.nets.scaling import Standardiser
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

_SCATTER = 0.2  # of the members' first guesses
_FORM = (
    "Write it as f(state, action, *, constant=1.0, ...) in torch arithmetic, with torch.where in place of `if`, "
    "returning the next value of each state column."
)


class Prior(Family):
    """Constants are learned as logarithms, so each keeps its sign. One whose guess is 0 moves freely."""

    guesses: Tensor

    def __init__(self, spec: ModelSpec, ports: Ports) -> None:
        super().__init__()
        self.program, self.names, self.spaces = spec.options["program"], spec.options["names"], spec.spaces
        equations.check(self.program)
        self.register_buffer("guesses", torch.tensor(spec.options["guesses"]), persistent=False)
        self.shifts = nn.Parameter(_SCATTER * torch.randn(spec.members, 1, len(self.names)))
        self.input_scale, self.change_scale = Standardiser(ports.inputs), Standardiser(ports.latent)

    def rescale(self, scales: Scales) -> None:
        columns = self.spaces.columns("state") + self.spaces.columns("context")
        self.input_scale.mean.copy_(torch.cat([scales.observation.mean[columns], scales.action.mean]))
        self.input_scale.std.copy_(torch.cat([scales.observation.std[columns], scales.action.std]))
        self.change_scale.load_state_dict(scales.change.state_dict())

    def _values(self, shifts: Tensor) -> Tensor:
        return torch.where(self.guesses == 0, shifts, self.guesses * shifts.exp())

    @classmethod
    def options(cls, spaces: Spaces, settings: PriorGBMConfig) -> dict[str, Any]:
        """Import the equation that the user named, record it, and try it on this data's columns."""
        name = settings.equation
        import_from_here()
        try:
            equation = equations.pendulum if name == "pendulum" else pkgutil.resolve_name(name)
            parameters = list(inspect.signature(equation).parameters.values())[2:]
        except Exception as error:  # importing runs the user's code
            raise MbrlError(f"Cannot load the equation '{name}': {error}. Give pendulum or module:function.") from error
        guesses = {parameter.name: parameter.default for parameter in parameters}
        if unknown := sorted((settings.constants or {}).keys() - guesses.keys()):
            raise MbrlError(f"The equation '{name}' has no constant '{unknown[0]}'. It has: {', '.join(guesses)}.")
        guesses |= settings.constants or {}
        if not guesses or not all(isinstance(guess, int | float) for guess in guesses.values()):
            raise MbrlError(f"The equation '{name}' needs constants to fit, each with a number as its default. {_FORM}")
        states, inputs = spaces.columns("state"), spaces.columns("state", "context")
        try:
            program = equations.record(equation, list(guesses))
            arrays = [torch.ones(2, 7, width) for width in (len(inputs), spaces.discrete_actions or spaces.action_size)]
            shape = equations.run(program, [*arrays, *[torch.ones(2, 7)] * len(guesses)]).shape
            if shape != (2, 7, len(states)):
                raise MbrlError(
                    f"its result has the shape {tuple(shape)} for a state of shape {tuple(arrays[0].shape)}"
                )
        except Exception as error:
            raise MbrlError(
                f"The equation '{name}' does not work on this data's {len(states)} state column(s): {error}. {_FORM}"
            ) from error
        return super().options(spaces, settings) | {
            "equation": name,
            "program": program,
            "names": list(guesses),
            "guesses": list(map(float, guesses.values())),
        }

    def forward(self, inputs: Tensor) -> Tensor:
        raw, width = self.input_scale.restore(inputs), len(self.spaces.columns("state", "context"))
        constants = self._values(self.shifts).expand(-1, inputs.shape[1], -1).unbind(-1)
        following = equations.run(self.program, [raw[..., :width], raw[..., width:], *constants])
        return self.change_scale(following - raw[..., : following.shape[-1]])

    def constants(self) -> dict[str, float]:
        """The members' geometric mean, which keeps any product of powers on which they agree."""
        return dict(zip(self.names, self._values(self.shifts.mean((0, 1))).tolist(), strict=True))
