import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.policies.policy import PolicyInfo
from mbrl_datasets.metadata import numbered_spaces


@pytest.fixture(scope="module")
def policy(drift):
    return mbrl.train_offline(drift, alpha=40, updates=20)


def test_a_saved_policy_acts_the_same_and_keeps_its_critics(policy, drift, tmp_path):
    policy.save(tmp_path / "policy")
    loaded = mbrl.load_policy(tmp_path / "policy")

    assert np.array_equal(loaded.act(drift.observations), policy.act(drift.observations))
    assert loaded.critic.spec.members == (2,)
    assert loaded.info.data_hash == drift.content_hash


def test_act_takes_one_observation_or_a_batch(policy):
    batch = policy.act(np.array([[0.1], [0.7]]))

    assert batch.shape == (2, 1)
    np.testing.assert_allclose(policy.act([0.7]), batch[1], atol=1e-6)


@pytest.mark.parametrize(("observation", "message"), [([1.0, 2.0], "takes 1 values"), ([np.nan], "NaN")])
def test_act_refuses_what_it_cannot_read(policy, observation, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        policy.act(observation)


def test_a_config_that_does_not_match_the_weights_is_named(policy, tmp_path):
    policy.save(tmp_path / "policy")
    file = tmp_path / "policy" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text())).replace("[1, 64, 64, 1]", "[1, 8, 1]"))

    with pytest.raises(mbrl.MbrlError, match="damaged"):
        mbrl.load_policy(tmp_path / "policy")


@given(observations=st.integers(1, 5), actions=st.integers(1, 3), extra_outputs=st.booleans())
def test_the_quick_action_equals_the_batched_one(observations, actions, extra_outputs):
    torch.manual_seed(0)
    spaces = numbered_spaces(observations, (-3.0,) * actions, (1.0,) * actions)
    rows = np.random.default_rng(0).normal(300, 20, (8, observations)).astype(np.float32)
    features = Features(spaces, FeatureSpec())
    features.observation_scale.fit(rows)
    net = MLP(MLPSpec((observations, 16, 16, actions * (1 + extra_outputs))))
    policy = mbrl.Policy(ActorController(spaces, features, net), PolicyInfo(algo="test"))

    np.testing.assert_allclose([policy.act(row) for row in rows], policy.act(rows), atol=1e-6)
    assert policy._plain is not None


@pytest.mark.parametrize("unusual", [{"activation": "tanh"}, {"norm": "layer"}, {"norm": "last"}])
def test_an_unusual_network_acts_the_same_on_one_observation(unusual):
    spaces, rows = numbered_spaces(2, (-1.0,), (1.0,)), np.float32([[0.3, -2], [1, 1]])
    net = MLP(MLPSpec((2, 8, 1), **unusual))
    policy = mbrl.Policy(ActorController(spaces, Features(spaces, FeatureSpec()), net), PolicyInfo(algo="test"))

    np.testing.assert_allclose([policy.act(row) for row in rows], policy.act(rows), atol=1e-6)
