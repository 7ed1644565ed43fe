"""`plan`: from a model to a policy that plans inside it at every step."""

import logging
import math
from pathlib import Path
from typing import Any

import torch

from mbrl.config.plan import MAX_MOVES, METHOD_DEFAULTS, PLAN, PlanConfig
from mbrl.dynamics.loading import load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.response import pace, step_response
from mbrl.dynamics.trust import distrust
from mbrl.planning.controller import PlannerController, PlannerSpec
from mbrl.planning.model import PlanningModel
from mbrl.policies.loading import load_policy
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, start_job
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.expression import RewardExpression, quoting_pi
from mbrl_datasets.metadata import system_of

logger = logging.getLogger(__name__)

_USUAL_MOVES = 16
_TASK_HORIZON = 32
_SAMPLED_ROWS = 1024


@isolated
def plan(
    model: Model | str | Path,
    out: str | Path | None = None,
    *,
    force: bool = False,
    config: PlanConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Policy:
    """Make a receding-horizon controller. The policy carries its own copy of the model and the cost."""
    chosen, fitted = PLAN.resolve(config, **settings), load_model(model)
    _check_plannable(fitted, chosen, str(fitted.path or "The model"))
    inputs = {"model": fitted.as_input()}
    with start_job("plan", chosen, Destination(out, force, metrics, plots), inputs) as job:
        if job.done and out is not None:
            return load_policy(out)
        policy = _build(fitted.subset(range(fitted.members)).cpu(), chosen)
        job.finish(policy.write, policy.metrics)
    policy.path = None if out is None else Path(out)
    return policy


def _check_plannable(model: Model, config: PlanConfig, name: str) -> None:
    spaces = model.spaces
    if spaces.discrete_actions:
        raise MbrlError(
            f"{name} has discrete actions, but planning needs continuous ones. Try train-offline --algo bc."
        )
    if config.members > model.members:
        raise MbrlError(f"{name} has {model.members} member(s), not {config.members}. Lower the setting members.")
    columns = spaces.names
    if config.cost is not None:
        try:
            RewardExpression(config.cost).require(columns)
        except MbrlError as error:
            raise MbrlError(str(error).replace("he reward", "he cost", 1)) from error
    elif not model.has_reward:
        raise MbrlError(f"{name} has no reward. Say what to minimise with --cost, over: {', '.join(columns)}.")


def _spec(model: Model, config: PlanConfig) -> PlannerSpec:
    horizon = config.horizon or _usual_horizon(model)
    hold = config.hold or math.ceil(horizon / _USUAL_MOVES)
    # A cost is read before each step, so the last move shows its effect on the state only if another follows.
    moves = max(2, math.ceil(horizon / hold))
    if moves > MAX_MOVES:
        raise MbrlError(f"That is {moves:,} moves in each plan, over the limit of {MAX_MOVES}. Raise hold.")
    effort = {name: getattr(config, name) or usual for name, usual in METHOD_DEFAULTS[config.method].items()}
    cost = config.cost and quoting_pi(config.cost, model.spaces.names)
    return PlannerSpec(method=config.method, cost=cost, moves=moves, hold=hold, **effort)


def _usual_horizon(model: Model) -> int:
    """A plant's first move is decided well before it settles. A task may need to swing away from its goal first."""
    if model.is_plant:
        return max(_USUAL_MOVES, pace(step_response(model)).settling // 3)
    return min(_TASK_HORIZON, model.info.episode_steps)


def _build(model: Model, config: PlanConfig) -> Policy:
    spec, info = _spec(model, config), model.info
    controller = PlannerController(model.subset(range(config.members)), spec, config.seed)
    controller.simulator.cost_scale.copy_(_cost_spread(controller.simulator))
    cost = spec.cost or (f"-({model.spec.reward_expression})" if model.expression else "minus the learned reward")
    horizon = spec.moves * spec.hold
    summary = (
        f"{'iLQR' if spec.method == 'ilqr' else 'Sampling MPC'} looks {horizon} steps ahead, and plans again every "
        f"{f'{spec.hold} steps' if spec.hold > 1 else 'step'}.\nCost per step: {cost}"
    )
    doubt = distrust(model) if spec.cost is None or not model.trust.usable else None
    if caution := doubt and f"Do not run this planner on a real system. {doubt}":
        logger.warning("%s", caution)
        summary += f"\n{caution}"
    elif model.trust.horizon < min(horizon, model.trust.horizons[-1]):
        summary += f"\nThe model beats its baselines for only {model.trust.horizon} steps. Try a shorter --horizon."
    if spec.cost is None and model.expression is None and model.is_plant:
        logger.warning("A reward learned from a plant's log may credit the wrong column. Give its formula with --cost.")
    described = PolicyInfo(
        algo=spec.method,
        summary=summary,
        caution=caution,
        settings=config.as_dict(),
        data_hash=info.data_hash,
        **system_of(info),
    )
    metrics = {"method": spec.method, "cost": cost, "horizon": horizon, "hold": spec.hold}
    return Policy(controller, described, metrics=metrics | {"model_verdict": model.trust.verdict})


def _cost_spread(simulator: PlanningModel) -> torch.Tensor:
    """Over logged states and random actions. Costs are divided by it, so that their units do not matter."""
    generator, model = torch.Generator().manual_seed(0), simulator.model
    starts = simulator.pack(model.starts(_SAMPLED_ROWS, anywhere=True, generator=generator))
    actions = 2 * torch.rand(_SAMPLED_ROWS, model.spaces.action_size, generator=generator) - 1
    costs = simulator.move(starts, actions)[1].double()
    costs = costs[costs.isfinite()]
    if len(costs) < _SAMPLED_ROWS / 2:
        raise MbrlError("The cost is undefined on most of the model's data. Check any log, sqrt or division in it.")
    if not costs.std() > 1e-6 * costs.abs().mean():
        raise MbrlError("The cost is the same everywhere in the model's data, so no plan is best. Give another --cost.")
    return costs.std()
