"""The agent of PPO, which learns from each rollout once and then drops it."""

import copy
import math

import torch

from mbrl.algorithms.ppo import PPO
from mbrl.config.online import PPOConfig
from mbrl.envs.batch import EnvBatch
from mbrl.online.agent import AgentContext, LearnerAgent
from mbrl.online.scales import convert_inputs
from mbrl.online.schedule import Schedule, make_sizes
from mbrl.online.starts import WarmStart
from mbrl.replay.logged import continuing_rows
from mbrl.replay.transitions import Batch
from mbrl_datasets.errors import MbrlError

_FROM_A_REPLAY = "Use --algo sac, td3 or sddpg, which learn from a replay"


class OnPolicyAgent(LearnerAgent):
    takes_discrete_actions, training_parts = True, ("_learned_rows",)

    config: PPOConfig
    learner: PPO

    def __init__(self, config: PPOConfig, context: AgentContext) -> None:
        assert config.steps is not None
        spaces, (rounds, rest) = context.experience.metadata.spaces, divmod(config.steps, config.round_steps)
        batches = rounds * math.ceil(config.round_steps / config.batch_size) + math.ceil(rest / config.batch_size)
        sizes = make_sizes(config, spaces, context.time_limit, context.start, (64, 64), config.epochs * batches)
        schedule = Schedule(steps=config.steps, warmup_steps=0, stage_ends=(0, 0, 0), updates_per_step=0, sizes=sizes)
        super().__init__(config, context, schedule, PPO(config, sizes, spaces.discrete_actions))
        self._learned_rows = 0

    @classmethod
    def check(cls, config: PPOConfig, envs: EnvBatch, start: WarmStart) -> None:
        if start.datasets:
            raise MbrlError(f"ppo learns only from its own newest steps. {_FROM_A_REPLAY}, or leave the data out.")
        if (config.workers or 1) > 1 or config.scheduler:
            raise MbrlError(f"A worker's policy lags, which ppo cannot allow. {_FROM_A_REPLAY}, or raise envs.")
        if start.policy is not None and start.policy.controller.state_size:
            raise MbrlError(f"ppo cannot continue a policy that has a memory. {_FROM_A_REPLAY}.")

    @property
    def owed(self) -> int:
        fresh, config = self.experience.rows - self._learned_rows, self.config
        is_due = fresh >= config.round_steps or self.experience.steps == self.schedule.steps
        return config.epochs * math.ceil(fresh / config.batch_size) if is_due else 0

    def train(self, count: int) -> dict[str, float]:
        """Makes all that it owes, since they share one rollout."""
        experience, learner = self.experience, self.learner
        rollout = experience.dataset(self._learned_rows)
        if self.scales.are_outdated(experience.rows, rollout):
            self._rescale()
        batch = Batch.of(part.to(self.device) for part in self.scales.transitions(rollout).tensors)
        rollout_batch = learner.rollout_batch(batch, torch.from_numpy(continuing_rows(rollout)).to(self.device))
        self.set_rates(self._learned_rows / self.schedule.steps)
        for _ in range(self.config.epochs):
            for rows in rollout_batch.minibatches(self.config.batch_size):
                losses = learner.learn(rows)
                self.updates += 1
        self._learned_rows = experience.rows
        return self.checked(losses)

    def _rescale(self) -> None:
        """The networks must still be the ones that acted. The first ones ignore their inputs, whatever the units."""
        scale = self.scales.features.observation_scale
        old = copy.deepcopy(scale)
        self.scales.fit(self.experience.dataset(), self.learner)
        if self._learned_rows and self.scales.fits_features:
            convert_inputs(self.learner, old, scale)
