"""SDDPG's simulator: a model that is refitted as real steps arrive, and used while its held-out error allows."""

import dataclasses
import logging
from typing import Any

import numpy as np
import torch

from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.dynamics import FIT_DYNAMICS, DynamicsConfig
from mbrl.config.online import SimulatorConfig
from mbrl.dynamics.model import Model
from mbrl.dynamics.refit import Refitter
from mbrl.dynamics.replaying import one_step, one_step_errors, reward_error
from mbrl.dynamics.state import State
from mbrl.dynamics.trust import suits_short_rollouts
from mbrl.dynamics.windows import Rows, subsample
from mbrl.online.off_policy import OffPolicyAgent
from mbrl.online.replay import SIMULATED
from mbrl.online.rollouts import RestingValues, recombined, roll_out, start_rows
from mbrl.online.workers import reset_states
from mbrl_datasets.dataset import Dataset

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 80
_REFIT_GROWTH = 0.04
_CHECKED_ROWS = 2048


def model_settings(config: SimulatorConfig) -> DynamicsConfig:
    shared = {"model": config.model, "seed": config.seed, "device": config.device}
    return FIT_DYNAMICS.resolve(**(config.model_settings | shared))


class Dyna:
    PARTS = ("_refitter.state", "errors", "_fitted_rows", "_refits", "_uses_given")  # of a checkpoint

    def __init__(self, config: SimulatorConfig, agent: OffPolicyAgent, spec: EpisodeSpec, given: Model | None) -> None:
        self._config, self._agent, self._spec = config, agent, spec
        self._refitter = Refitter(model_settings(config), given)
        # Refitting on a few new steps would forget the rest, so a given model serves until its copy predicts better.
        self._given = None if given is None else given.subset(range(given.members)).to(agent.device)
        self._uses_given = given is not None
        self.errors: dict[str, float] = {}
        self._fitted_rows, self._refits, self._next_rollouts = 0, 0, 0

    @property
    def model(self) -> Model:
        return self._given if self._given and self._uses_given else self._refitter.model

    @property
    def metrics(self) -> dict[str, Any]:
        share = self._agent.simulated_updates / max(self._agent.updates, 1)
        found: dict[str, Any] = {"simulated_share": share, "refits": self._refits, **self.errors}
        if self.errors and (constants := self.model.network.constants()):
            found["constants"] = constants
        return found

    def supply(self) -> int:
        """Refit and roll out when due, and set the agent's share. Returns for how many updates that holds."""
        self._agent.simulated_share, lasts = self._supply()
        return lasts

    def _supply(self) -> tuple[float, int]:
        config, agent = self._config, self._agent
        if agent.updates < config.real_updates:
            return 0.0, config.real_updates - agent.updates
        # Rollouts cannot start mid-episode for a policy with a memory.
        if agent.scales.features.state_size or not config.simulated_share:
            return 0.0, config.rollout_updates
        if self._refit_is_due():
            self._refit()
        if not suits_short_rollouts(self.errors, config.max_model_error):
            return 0.0, config.rollout_updates
        if agent.updates >= self._next_rollouts or not agent.replay.buffer.size(SIMULATED):
            resting = RestingValues.of(agent.experience.dataset(), agent.device)
            agent.replay.buffer.add(SIMULATED, roll_out(self.model, self._starts(), agent, resting, config))
            self._next_rollouts = agent.updates + config.rollout_updates
        return config.simulated_share, self._next_rollouts - agent.updates

    def _refit_is_due(self) -> bool:
        experience = self._agent.experience
        growth = min(_REFIT_GROWTH * experience.rows, self._agent.schedule.steps / 4)
        wait = max(self._config.refit_steps, growth) if self._fitted_rows else _FEWEST_ROWS
        return experience.rows - self._fitted_rows >= wait

    def _refit(self) -> None:
        dataset = self._agent.experience.dataset()
        if self._uses_given:
            unseen = subsample(self._fitted_rows + np.flatnonzero(dataset.has_next[self._fitted_rows :]), _CHECKED_ROWS)
            self.errors = _errors(self.model, dataset, unseen)
            own = sum(_errors(self._refitter.model, dataset, unseen).values()) if self._refits else np.inf
            misses_endings = dataset.terminals.any() and not self.model.spec.terminates
            if not self._config.frozen and (misses_endings or own < sum(self.errors.values())):
                self._uses_given = False
        if not self._uses_given or not self._config.frozen:
            self._refitter.refit(dataset, self._config.model_updates)
            self._refits += 1
        if not self._uses_given:
            held_out = self._refitter.metrics
            self.errors = {"state_error": held_out["one_step_nmse"], "reward_error": held_out["reward_nmse"]}
        # What matters is the error beside the spread of rewards as the learner sees them, terminations included.
        scaler = self._agent.scales.rewards
        seen = scaler._replace(scale=1.0).of_dataset(dataset).var(dtype=float)
        self.errors["reward_error"] *= min(1, float(dataset.arrays["rewards"].var(dtype=float) / seen)) if seen else 1
        self._fitted_rows = len(dataset)

    def _starts(self) -> State:
        config, agent, count = self._config, self._agent, self._config.rollouts
        if config.rollout_starts == "reset":
            spec = dataclasses.replace(self._spec, seed=int(torch.randint(2**62, ())))
            return self.model.start(torch.from_numpy(reset_states(spec, count)).to(agent.device)[:, None])
        if self._uses_given and not agent.experience.logged and torch.rand(()) < 0.5:
            return self.model.starts(count, config.horizon, anywhere=True)
        dataset = agent.experience.dataset()
        rows = start_rows(dataset, agent.scales.features.observation_scale, count)
        state = self.model.starts_from(dataset, rows, config.horizon)
        share = 0.0 if self.model.history else config.recombined_share
        return state._replace(observation=recombined(state.observation, share))


def _errors(model: Model, dataset: Dataset, rows: Rows) -> dict[str, float]:
    step = one_step(model, dataset, rows)
    return {"state_error": one_step_errors(model, step)[0], "reward_error": reward_error(dataset, step) or 0.0}
