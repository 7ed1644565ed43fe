"""DDPG (Lillicrap et al., 2016)."""

from torch import Tensor

from mbrl.algorithms.ddpg_parts import DeterministicLearner
from mbrl.algorithms.task import Sizes
from mbrl.config.online import DDPGConfig
from mbrl.replay.transitions import Sampler


class DDPG(DeterministicLearner):
    def __init__(self, config: DDPGConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, config.critics or 1)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        batch = sample(self.sizes.batch_size)
        value_loss = self.step_critic(batch, self.target_actor(batch.next_features))
        return {"critic_loss": value_loss, "actor_loss": self.step_actor(batch)}
