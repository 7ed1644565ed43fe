"""Agents that can learn in a simulator too: SAC's, and that of DDPG and TD3."""

from collections.abc import Callable
from typing import Any

from mbrl.algorithms.ddpg_parts import DeterministicLearner
from mbrl.config.online import DDPGConfig, OffPolicyConfig, SimulatorConfig
from mbrl.envs.batch import EnvBatch
from mbrl.online.agent import AgentContext
from mbrl.online.checks import require_copies
from mbrl.online.dyna import Dyna, model_settings
from mbrl.online.off_policy import OffPolicyAgent
from mbrl.online.starts import WarmStart
from mbrl.replay.hindsight import Hindsight
from mbrl.runs.figures import Figure
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

_FINE_TUNING_SHARE = 0.3  # of a batch; a model's errors easily ruin a trained actor
# The anchor fades to this share of itself, and further in a run longer than this, whose own steps can be trusted more.
_LAST_ANCHOR, _SHORT_RUN = 0.2, 5000


class DynaAgent(OffPolicyAgent):
    def __init__(
        self, config: SimulatorConfig, context: AgentContext, goals: Callable[[Dataset], Hindsight] | None = None
    ) -> None:
        super().__init__(config, context, goals, simulated_rows=config.simulated_replay_size * config.simulates)
        self.dyna = Dyna(config, self, context.spec, context.start.model) if config.simulates else None
        self.training_parts += tuple(f"dyna.{part}" for part in Dyna.PARTS if self.dyna)

    @classmethod
    def defaults(cls, config: OffPolicyConfig, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        defaults = super().defaults(config, envs, start)
        if config.simulates or start.model is not None:
            defaults["model"] = "ensemble"
            if config.hindsight:  # a model cannot learn a sparse reward, and would crowd out the new goals
                defaults["simulated_share"] = 0.0
            elif start.policy is not None:
                defaults["simulated_share"] = _FINE_TUNING_SHARE
        return defaults

    @classmethod
    def check(cls, config: Any, envs: EnvBatch, start: WarmStart) -> None:
        super().check(config, envs, start)
        if config.simulates:
            model_settings(config)
        if config.rollout_starts == "reset":
            require_copies(envs.source)

    def prepare(self, count: int) -> int:
        return min(count, self.dyna.supply()) if self.dyna else count

    def gauges(self) -> dict[str, float]:
        return {"simulated_share": self.simulated_share, **self.dyna.errors} if self.dyna else {}

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        metrics, figures = super().conclude()
        return metrics | (self.dyna.metrics if self.dyna else {}), figures


class AnchoredAgent(DynaAgent):
    """With --from, a fading pull holds its actor near the start."""

    config: DDPGConfig
    learner: DeterministicLearner

    @classmethod
    def defaults(cls, config: OffPolicyConfig, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        # One hopeful critic easily ruins a trained actor.
        return super().defaults(config, envs, start) | ({"critics": 2, "anchor": 1.0} if start.policy else {})

    @classmethod
    def check(cls, config: Any, envs: EnvBatch, start: WarmStart) -> None:
        super().check(config, envs, start)
        if config.anchor and start.policy is None:
            raise MbrlError("anchor keeps the actor near the --from policy. Give one, or leave anchor out.")

    def train(self, count: int) -> dict[str, float]:
        steps = self.schedule.steps
        fading = (_LAST_ANCHOR * min(1, _SHORT_RUN / steps)) ** (self.experience.steps / steps)
        self.learner.anchor.fill_((self.config.anchor or 0) * fading)
        return super().train(count)
