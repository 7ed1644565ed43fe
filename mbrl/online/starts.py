"""What a run may start from: datasets, a fitted model and a policy."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl.data.loading import load_input
from mbrl.data.sources import Sources
from mbrl.dynamics.loading import load_model
from mbrl.dynamics.model import Model
from mbrl.nets.controller import ActorController
from mbrl.nets.own import Net
from mbrl.policies.checks import check_fit, check_same_shapes, policy_input
from mbrl.policies.loading import load_policy
from mbrl.policies.policy import Policy
from mbrl.runs.job import Input
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces, is_same_env

logger = logging.getLogger(__name__)

_NARROWER = 0.02  # of the range; the range of a log of random play falls short by less


@dataclass(frozen=True)
class WarmStart:
    datasets: dict[str, Dataset]  # by option name, in replay order
    model: Model | None
    policy: Policy | None
    inputs: dict[str, Input]

    @classmethod
    def load(
        cls,
        datasets: Mapping[str, Sources | None],
        dynamics: Model | str | Path | None,
        policy: Policy | str | Path | None,
    ) -> "WarmStart":
        loaded, inputs, model = {}, {}, None
        for name, given in datasets.items():
            if given is not None:
                dataset, inputs[name] = load_input(given)
                loaded[name] = dataset
                if dataset.rewards is None or not dataset.usable.any():
                    raise MbrlError(f"--{name} has no rewarded steps to learn from. Add them with `mbrl data relabel`.")
        if dynamics is not None:
            model = load_model(dynamics)
            inputs["dynamics"] = model.as_input()
            if not model.has_reward:
                raise MbrlError("--dynamics predicts no reward. Fit it on a dataset that has rewards.")
        if policy is not None:
            policy = load_policy(policy)
            inputs["from"] = policy_input(policy)
            if not isinstance(policy.controller, ActorController):
                raise MbrlError(
                    f"--from needs a trained actor, and this policy is a {policy.controller.kind}. "
                    "Record it with `mbrl collect --policy`, and pass that file as --dataset."
                )
        return cls(loaded, model, policy, inputs)

    @property
    def actor(self) -> Net | None:
        return None if self.policy is None else self.policy.controller.get_submodule("net")  # type: ignore[return-value]

    @property
    def _origins(self) -> list[Any]:
        described = [part.info for part in (self.policy, self.model) if part is not None]
        return [*described, *(dataset.metadata for dataset in self.datasets.values())]

    @property
    def step_seconds(self) -> float | None:
        return next((origin.step_seconds for origin in self._origins if origin.step_seconds), None)

    def env_args(self, env: object) -> dict[str, Any]:
        """The arguments stored with the first input that came from this environment."""
        return next((origin.env_args for origin in self._origins if is_same_env(origin.env_id, env)), {})

    def columns(self, spaces: Spaces) -> Spaces:
        """The environment's spaces, with the names and roles that the model or a dataset gives its columns."""
        named = self.model or next(iter(self.datasets.values()), None)
        if named is None:
            return spaces
        fields = ("observation_names", "observation_roles", "action_names")
        return msgspec.structs.replace(spaces, **{field: getattr(named.spaces, field) for field in fields})

    def check(self, spaces: Spaces, name: str) -> None:
        """Refuse inputs that describe another system than the environment `name`."""
        check_fit(self.policy, spaces, name, is_env=False)  # its steps are learned from as they are stored
        if self.policy and (np.subtract(_spans(spaces), _spans(self.policy.spaces)) > _NARROWER * _spans(spaces)).any():
            logger.warning(
                "The policy's action bounds are narrower than those of %s, and fine-tuning keeps them. For the whole "
                "range, import its data with --env or --action-bounds and train it again.",
                name,
            )
        for option, dataset in self.datasets.items():
            check_same_shapes(dataset.spaces, spaces, f"--{option}", name)
        if self.model is not None:
            check_same_shapes(self.model.spaces, spaces, "--dynamics", name)


def _spans(spaces: Spaces) -> NDArray[np.float64]:
    return np.subtract(spaces.action_high, spaces.action_low)
