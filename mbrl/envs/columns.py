"""What an environment's `metadata` may say of its columns, as `import` is told of a table's."""

import logging
from dataclasses import replace

import msgspec
import numpy as np

from mbrl.envs.source import Env
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.expression import RewardExpression
from mbrl_datasets.metadata import Spaces

logger = logging.getLogger(__name__)

_SPACE_KEYS = ("observation_names", "observation_roles", "action_names")


def with_declared_columns(dataset: Dataset, env: Env) -> Dataset:
    """Add the names, roles and reward formula that `env` declares. A wrapper may have outdated them, so check."""
    spaces, formula = dataset.spaces, env.metadata.get("reward_expression")
    if spaces.is_pixels or spaces.agents:
        return dataset
    declared = {key: tuple(env.metadata[key]) for key in _SPACE_KEYS if key in env.metadata}
    try:
        named = msgspec.convert(msgspec.structs.asdict(spaces) | declared, Spaces)
    except msgspec.ValidationError:
        named = None
    if named is None or any(len(value) != len(getattr(spaces, key)) for key, value in declared.items()):
        logger.warning("The columns in the environment's metadata do not fit its spaces, so they are numbered.")
        return dataset
    if formula is not None and not _gives_rewards(RewardExpression(formula), named, dataset):
        logger.warning("The environment's reward_expression does not give its rewards, so models will learn them.")
        formula = None
    return replace(dataset, metadata=msgspec.structs.replace(dataset.metadata, spaces=named, reward_expression=formula))


def _gives_rewards(expression: RewardExpression, spaces: Spaces, dataset: Dataset) -> bool:
    assert dataset.rewards is not None
    columns = spaces.by_name(dataset.observations, dataset.actions.reshape(len(dataset), -1))
    if not columns.keys() >= set(expression.columns):
        return False
    return np.allclose(expression.evaluate(columns), dataset.rewards, 1e-4, 1e-4 * np.abs(dataset.rewards).mean())
