"""Receding-horizon control on a fitted model, as a policy."""

from typing import Any, Literal, Self

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.dynamics.model import Model
from mbrl.nets.controller import Controller
from mbrl.planning.ilqr import ilqr
from mbrl.planning.model import PlanningModel
from mbrl.planning.problem import Plan
from mbrl.planning.sampling import cross_entropy, explore, smooth_noise
from mbrl_datasets.metadata import Spaces

_FIRST_PLAN_EFFORT = 4  # times the usual rounds, since an episode's first plan has nothing to start from
_ROWS_AT_ONCE = 1 << 16  # model evaluations, which bounds the memory of a large batch


class PlannerSpec(msgspec.Struct, frozen=True, kw_only=True):
    method: Literal["ilqr", "sampling"]
    cost: str | None
    moves: int
    hold: int
    iterations: int
    samples: int
    damping: float = 0.01


class PlannerController(Controller):
    """Plans every `hold` steps and holds the plan's first action. Its random plans are fixed, so it is repeatable.

    The state is the steps since the last plan, that plan, and the window from which the model estimates hidden state.
    """

    kind = "planner"
    noise: Tensor

    def __init__(self, model: Model, spec: PlannerSpec, seed: int = 0) -> None:
        super().__init__()
        self.spaces, self.spec = model.spaces, spec
        self.simulator = PlanningModel(model, spec.cost, spec.hold)
        actions, rounds = self.spaces.action_size, spec.iterations if spec.method == "sampling" else 1
        self.register_buffer("noise", smooth_noise(rounds, spec.samples, spec.moves, actions, seed))
        states = self.simulator.state_size
        self._move_parts = [states, actions, actions * states]
        # A row of the window is an observation, the action after it, and whether that action is known.
        self._row_parts = [self.spaces.observation_size, actions, 1]
        self._state_parts = [1, spec.moves * sum(self._move_parts), model.history * sum(self._row_parts)]
        self.state_size = sum(self._state_parts)

    @torch.no_grad()
    def forward(self, observation: Tensor, previous_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        spec, model = self.spec, self.simulator.model
        age, moves, window = state.split(self._state_parts, -1)
        moves = moves.unflatten(-1, (spec.moves, -1)).clone()
        starts, due = age[:, 0] == 0, age[:, 0] >= spec.hold
        seen, acted, known = window.unflatten(-1, (model.history, sum(self._row_parts))).split(self._row_parts, -1)
        seen = torch.cat([torch.where(starts[:, None, None], observation[:, None], seen), observation[:, None]], 1)
        if model.history:
            acted = torch.cat([acted[:, :-1], previous_action[:, None]], 1)

        copies = max(spec.samples, spec.moves * spec.hold * self.simulator.state_size * (spec.method == "ilqr"))
        for chosen, repeats in ((starts, _FIRST_PLAN_EFFORT), (due, 1)):
            for rows in chosen.nonzero()[:, 0].split(max(1, _ROWS_AT_ONCE // (copies * model.members))):
                if len(rows):
                    start = model.start(seen[rows], acted.where(known > 0, torch.nan)[rows])
                    plan = self._improve(self.simulator.pack(start), self._plan(moves[rows]).shifted(), repeats)
                    moves[rows] = torch.cat([part.flatten(2) for part in plan], -1)

        # The newest row's action is filled in by the next call.
        acted, known = functional.pad(acted, (0, 0, 0, 1)), functional.pad(known, (0, 0, 0, 1), value=1.0)
        window = torch.cat([seen, acted, known], -1)[:, 1:]
        state = torch.cat([age * ~due[:, None] + 1, moves.flatten(1), window.flatten(1)], -1)
        return self.simulator.action_scale.restore(self._plan(moves).actions[:, 0]), state

    def _plan(self, moves: Tensor) -> Plan:
        states, actions, gains = moves.split(self._move_parts, -1)
        return Plan(states, actions, gains.unflatten(-1, (self.spaces.action_size, -1)))

    def _improve(self, start: Tensor, plan: Plan, repeats: int) -> Plan:
        spec, problem = self.spec, self.simulator.problem
        if spec.method == "ilqr":
            # iLQR only descends, so it starts from the best of many plans.
            best = explore(problem, start, plan, self.noise[0]).best()
            return ilqr(problem, best, repeats * spec.iterations, spec.damping)
        for _ in range(repeats):
            plan = cross_entropy(problem, start, plan, self.noise)
        return plan

    def config(self) -> dict[str, Any]:
        return {"planner": msgspec.to_builtins(self.spec), "model": self.simulator.model.config()}

    @classmethod
    def from_config(cls, spaces: Spaces, config: dict[str, Any]) -> Self:
        return cls(Model.from_config(config["model"]), msgspec.convert(config["planner"], PlannerSpec))
