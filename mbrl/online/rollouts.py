"""Short trajectories of the exploring policy inside a model, as transitions to learn from."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.config.online import SimulatorConfig
from mbrl.dynamics.model import Model
from mbrl.dynamics.rollout import rollout
from mbrl.dynamics.state import State
from mbrl.dynamics.windows import Rows, subsample
from mbrl.nets.gaussian import SquashedActor
from mbrl.nets.scaling import Standardiser
from mbrl.online.agent import LearnerAgent
from mbrl.replay.transitions import Batch
from mbrl_datasets.dataset import Dataset

# A rollout ends where the members disagree this many times more than they do on nine of its round's starts in ten.
_DOUBT = 3.0
_WILD_NOISE = 0.8
_RESTING_SHARE = 0.8
_NEIGHBOURS = 200
_SAMPLE_ROWS = 4096


class RestingValues(NamedTuple):
    """Columns that hold one exact value most of the time, such as contact forces.

    A network never predicts that value exactly, and its small errors would read as contact to the policy and to itself.
    """

    value: Tensor
    band: Tensor  # 0 for the other columns

    @classmethod
    def of(cls, dataset: Dataset, device: torch.device) -> "RestingValues":
        rows = torch.from_numpy(dataset.observations[subsample(np.arange(len(dataset)), _SAMPLE_ROWS)]).to(device)
        value = rows.median(0).values
        away = rows != value
        usual_distance = torch.where(away, (rows - value).abs(), torch.nan).nanmedian(0).values.nan_to_num()
        return cls(value, usual_distance / 2 * (away.float().mean(0) < 1 - _RESTING_SHARE))

    def snap(self, observation: Tensor) -> Tensor:
        return torch.where((observation - self.value).abs() < self.band, self.value, observation)


def start_rows(dataset: Dataset, scale: Standardiser, count: int) -> Rows:
    """Half of the rows are drawn evenly, and half favour states with no close neighbour.

    A good policy spends most of its steps at the goal, which would crowd out the states that lead there.
    """
    rows = torch.randint(len(dataset), (8 * count,))
    states = scale(torch.from_numpy(dataset.observations[rows.numpy()]))
    others = states[:_NEIGHBOURS]
    isolation = torch.cdist(states, others).kthvalue(min(3, len(others))).values + 1e-6
    rare = rows[torch.multinomial(isolation, max(1, count // 2))]
    chosen = torch.cat([rare, rows[: count - len(rare)]])
    return chosen[torch.randperm(count)].numpy()


def recombined(observations: Tensor, share: float) -> Tensor:
    """The last rows take their later columns from other rows, such as one state's position with another's speed.

    A few episodes leave whole regions unvisited, and the policy would do anything there.
    """
    count, size = observations.shape
    rows, columns = (torch.arange(length, device=observations.device) for length in (count, size))
    cut = torch.randint(1, max(size, 2), (count, 1), device=observations.device)
    swapped = (columns >= cut) & (rows >= count * (1 - share))[:, None]
    return torch.where(swapped, observations.roll(1, 0), observations)


@torch.no_grad()
def roll_out(model: Model, state: State, agent: LearnerAgent, resting: RestingValues, config: SimulatorConfig) -> Batch:
    """Each step follows one random member. The end of a rollout is not a termination."""
    features, scaler = copy.deepcopy(agent.scales.features).to(agent.device), agent.scales.rewards
    actor = agent.learner.get_submodule("actor")
    seen, steps, limit = features.of_observation(state.observation), [], None
    alive = torch.ones(len(seen), dtype=torch.bool, device=agent.device)
    # Mistakes cost nothing here. Wild rollouts show the critic actions, and reach states, that the policy never would.
    wild = torch.arange(len(seen), device=agent.device) < round(config.wild_share * len(seen))
    noise = torch.where(wild, _WILD_NOISE, config.noise or 0.0)[:, None]
    unit_actions: list[Tensor] = []

    def act(_: State) -> Tensor:
        action = (actor(seen)[0] if isinstance(actor, SquashedActor) else actor(seen))[0]
        unit_actions.append((action + noise * torch.randn_like(action)).clamp(-1, 1))
        return features.action_scale.restore(unit_actions[-1])

    for step in rollout(model, state, act, config.horizon, follow="random", adjust=resting.snap):
        following, ending = features.of_observation(step.following.observation), step.termination
        alive = alive & (following.sum(-1) + step.reward).isfinite()
        if config.max_model_error is not None and model.members > 1:
            doubt = model.member_std(step.predicted)
            limit = _DOUBT * doubt.nanquantile(0.9) if limit is None else limit
            alive &= doubt <= limit
        # The chance of termination enters as an expectation, which is less noisy than a draw.
        reward, discount = scaler.apply(step.reward, ending), scaler.discount * (1 - ending)
        steps.append((seen, unit_actions.pop(), reward, following, discount, alive))
        seen, alive = following, alive & (ending < 0.5)
        if not alive.any():
            break
    *parts, kept = map(torch.stack, zip(*steps, strict=True))
    return Batch.of(part[kept] for part in parts)
