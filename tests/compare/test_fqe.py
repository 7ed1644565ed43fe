"""FQE on tasks whose values are known exactly."""

import numpy as np
import pytest
import torch

from mbrl import Dataset
from mbrl.config.episodes import CompareConfig
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.offline.fqe import fqe_values
from mbrl.runs.job import silent_job
from mbrl_datasets.metadata import Metadata, numbered_spaces

ROWS, LENGTH = 2000, 5


def log(spaces, actions, rewards, terminates):
    """Episodes of five steps, observing the step's number."""
    step = (np.arange(ROWS, dtype=np.float32) % LENGTH)[:, None]
    ends, never = step[:, 0] == LENGTH - 1, np.zeros(ROWS, bool)
    return Dataset(
        observations=step,
        actions=actions,
        rewards=rewards.astype(np.float32),
        next_observations=(step + 1) % LENGTH,
        terminals=ends if terminates else never,
        timeouts=never if terminates else ends,
        unfinished=never,
        has_next=~never,
        metadata=Metadata(spaces=spaces),
    )


def constant(spaces, *outputs):
    net = MLP(MLPSpec((1, 1, len(outputs)))).requires_grad_(False)
    net.weight1.zero_()
    net.bias1.copy_(torch.tensor(outputs))
    return ActorController(spaces, Features(spaces, FeatureSpec()), net)


def test_time_limits_bootstrap_and_values_come_back_in_the_rewards_units():
    spaces = numbered_spaces(1, (0.0,), (10.0,))
    actions = np.random.default_rng(0).uniform(0, 10, (ROWS, 1)).astype(np.float32)
    dataset = log(spaces, actions, -100 - actions[:, 0], terminates=False)
    policies = {"5": constant(spaces, 0.0), "7.5": constant(spaces, np.arctanh(0.5)), "same": constant(spaces, 0.0)}
    values = fqe_values(policies, dataset, CompareConfig(fqe_updates=800), silent_job())
    assert values == pytest.approx({"5": -105 * 50, "7.5": -107.5 * 50, "same": -105 * 50}, abs=10)
    assert values["same"] == pytest.approx(values["5"], abs=0.01)


def test_terminations_end_the_value_of_discrete_choices():
    spaces, actions = numbered_spaces(1, discrete_actions=3), np.random.default_rng(0).integers(3, size=ROWS)
    dataset = log(spaces, actions, np.array([1, 3, 2])[actions], terminates=True)
    policies = {"first": constant(spaces, 1.0, 0.0, 0.0), "second": constant(spaces, 0.0, 1.0, 0.0)}
    values = fqe_values(policies, dataset, CompareConfig(fqe_updates=500), silent_job())
    steps = sum(0.98**step for step in range(LENGTH))
    assert values == pytest.approx({"first": steps, "second": 3 * steps}, rel=0.03)
