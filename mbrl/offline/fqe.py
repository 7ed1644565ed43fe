"""Runs fitted Q evaluation, which needs the log but no model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.algorithms.fqe import FQE, value_limits
from mbrl.config.episodes import CompareConfig
from mbrl.config.offline import TD3BCConfig
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.offline.sizing import fill
from mbrl.optim.device import CPU, seeded
from mbrl.optim.loop import Loop
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.replay.logged import logged_transitions
from mbrl.replay.rewards import RewardScaler
from mbrl.replay.transitions import Batch, Transitions
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.job import Job
from mbrl.selection.scoring import contender
from mbrl_datasets.dataset import Dataset

_MOST_ROWS = 200_000
_MOST_STARTS, _FEWEST_EPISODES = 1024, 8
_ROWS_AT_ONCE = 1 << 14
_HORIZONS = 6  # how far the targets carry rewards during the fit
_CURVE_POINTS = 20


def fqe_values(
    policies: Mapping[str, Policy | FunctionPolicy], dataset: Dataset, config: CompareConfig, job: Job
) -> dict[str, float]:
    """Each policy's discounted value at the log's episode starts, in the reward's units."""
    # Planners and Python callables would have to be run on every logged row, one after another.
    controllers = {name: own for name, each in policies.items() if isinstance(own := contender(each), ActorController)}
    if not controllers or not dataset.usable.any():
        return {}
    features = Features(dataset.spaces, FeatureSpec())
    features.observation_scale.fit(dataset.observations)
    sizes = fill(TD3BCConfig(updates=config.fqe_updates), dataset, features.size, {})[1]
    discount, choices = sizes.discount, dataset.spaces.discrete_actions
    tau = min(1.0, _HORIZONS / (1 - discount) / sizes.updates)
    scaler = RewardScaler(discount).fitted_to_rewards(dataset)
    rewards = scaler.of_dataset(dataset)

    def encode(action: Tensor) -> Tensor:
        return functional.one_hot(action[:, 0].long(), choices).float() if choices else features.action_scale(action)

    with seeded(config.seed, CPU):
        # One long log has no starts to speak of, so any of its rows stands for one.
        has_starts = len(dataset.episode_starts) >= _FEWEST_EPISODES
        starts = torch.from_numpy(dataset.episode_starts) if has_starts else torch.arange(len(dataset))
        starts = starts[torch.randperm(len(starts))[:_MOST_STARTS]]
        usable = torch.from_numpy(np.flatnonzero(dataset.usable))
        kept = torch.randperm(len(usable))[:_MOST_ROWS]
        first_actions, next_actions = [], []
        for controller in controllers.values():
            current, following = controller.features.of_dataset(dataset)
            first_actions.append(encode(_actions(controller, current[starts])))
            next_actions.append(encode(_actions(controller, following[usable[kept]])))
        logged = logged_transitions(dataset, features, rewards, discount)
        logged = logged._replace(action=encode(logged.action) if choices else logged.action)
        logged = Batch.of(part[kept] for part in logged.tensors)._replace(next_action=torch.cat(next_actions, 1))
        learner = FQE(
            replace(sizes, actions=choices or sizes.actions, tau=tau),
            features.observation_scale(torch.from_numpy(dataset.observations)[starts]),
            torch.stack(first_actions),
            value_limits(torch.from_numpy(rewards), discount, bool(dataset.terminals.any())),
        )
        sample = Transitions(logged, CPU).sample
        loop = Loop("fqe", learner, lambda: learner.update(sample), sizes.updates, job, compile="off")
        stops, curves = np.linspace(0, sizes.updates, _CURVE_POINTS + 1).round().astype(int)[1:], []
        for stop in stops.tolist():
            loop.run(stop)
            curves.append(scaler.restore(learner.values()).numpy())
    lines = [Line(name, stops, curve) for name, curve in zip(controllers, np.transpose(curves), strict=True)]
    panel = Panel("Fitted Q evaluation", "updates", f"value at discount {discount:.3g}", lines)
    job.plot("fqe", Figure([panel], columns=1))
    return dict(zip(controllers, curves[-1].tolist(), strict=True))


@torch.no_grad()
def _actions(controller: ActorController, features: Tensor) -> Tensor:
    """What the controller does, given its own features."""
    outputs, spaces = torch.cat([controller.outputs(part) for part in features.split(_ROWS_AT_ONCE)]), controller.spaces
    if spaces.discrete_actions:
        return outputs.argmax(-1, keepdim=True)
    return controller.features.action_scale.restore(outputs[:, : spaces.action_size].tanh())
