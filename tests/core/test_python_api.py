"""Data, settings and results as a Python user holds them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from helpers import run_json
from logs import DriftEnv
from mbrl.config import EnsembleConfig, TD3BCConfig
from mbrl.config.algorithms import TRAIN_OFFLINE

ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@pytest.fixture(scope="module")
def pendulum():
    return mbrl.collect("Pendulum-v1", steps=600)


def frame_of(data, observation="obs_{}", following="next_obs_{}", parts=(0, 1, 2)):
    columns = {observation.format(part): column for part, column in zip(parts, data.observations.T, strict=True)}
    columns |= {following.format(part): column for part, column in zip(parts, data.next_observations.T, strict=True)}
    rest = {"action": data.actions[:, 0], "reward": data.rewards, "terminal": data.terminals, "timeout": data.timeouts}
    return pd.DataFrame(columns | rest)


def assert_same_steps(found, data):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(found, name), getattr(data, name), name)


def test_a_dictionary_of_arrays_is_data(pendulum):
    assert_same_steps(mbrl.load_dataset({name: getattr(pendulum, name) for name in ARRAYS}), pendulum)


@given(
    order=st.permutations(range(10)), labels=st.sampled_from([(), ("State {}", "Next State {}"), ("s{}", "s{}_next")])
)
def test_a_frame_is_read_by_its_labels_in_any_order(pendulum, order, labels):
    assert_same_steps(mbrl.load_dataset(frame_of(pendulum, *labels).iloc[:, order]), pendulum)


def test_a_frame_may_hold_a_vector_in_each_cell(pendulum):
    assert_same_steps(
        mbrl.load_dataset(pd.DataFrame({name: list(getattr(pendulum, name)) for name in ARRAYS})), pendulum
    )


def test_a_frame_of_a_plant_s_log_equals_its_file(tmp_path):
    valve = np.random.default_rng(0).integers(0, 100, 200) / 4
    log = pd.DataFrame(
        {"valve": valve, "level": valve.cumsum()}, pd.date_range("2020", periods=200, freq="2s", name="time")
    )
    log.to_csv(tmp_path / "log.csv")
    roles = {"time": "time", "observation": "level", "action": "valve", "reward": "-abs(level - 2)"}
    found = mbrl.import_dataset(log, **roles)
    assert_same_steps(found, mbrl.import_dataset(tmp_path / "log.csv", **roles))
    assert found.metadata.step_seconds == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(pressure=1.0), "'pressure' does not say what"),
        (lambda frame: frame.assign(observation_0=1.0), "name the same thing"),
        (lambda frame: frame.drop(columns="action"), "names actions"),
        (lambda frame: frame.drop(columns="next_obs_1"), "do not match"),
        (lambda frame: frame.assign(reward="high"), "other than numbers"),
        (lambda frame: frame.assign(obs_1=np.nan), "NaN"),
        (lambda frame: frame[:0], "empty"),
    ],
)
def test_a_frame_that_leaves_a_doubt_is_refused(pendulum, change, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.load_dataset(change(frame_of(pendulum)))


def test_policies_and_models_take_columns_by_their_labels(pendulum):
    frame = frame_of(pendulum, parts=("cos", "sin", "speed"))
    policy, model = mbrl.train_offline(frame, alpha=1, updates=10), mbrl.fit_dynamics(frame, updates=20)
    rows, backwards = pendulum.observations[:5], frame.iloc[:5, ::-1]

    assert (policy.act(backwards) == policy.act(rows)).all()
    assert (policy.act(backwards.iloc[0]) == policy.act(rows[0])).all()
    assert (policy.predict_value(backwards, backwards) == policy.predict_value(rows, pendulum.actions[:5])).all()
    expected = model.predict(rows, pendulum.actions[:5]).next_observation
    assert (model.predict(backwards, backwards).next_observation == expected).all()
    with pytest.raises(mbrl.MbrlError, match="no column 'obs_sin'"):
        policy.act(backwards.drop(columns="obs_sin"))


def test_a_config_object_means_what_its_keywords_do():
    resolve = TRAIN_OFFLINE.resolve
    assert resolve(TD3BCConfig(alpha=3, hidden=[8]), seed=2) == resolve(alpha=3, hidden=[8], seed=2)
    assert resolve(TD3BCConfig(preset="paper")) == resolve(preset="paper")
    assert resolve(TD3BCConfig(preset="paper", n_step=TD3BCConfig().n_step)).n_step == TD3BCConfig().n_step != 1
    with pytest.raises(mbrl.MbrlError, match="batch_size"):
        resolve(TD3BCConfig(batch_size=0))
    with pytest.raises(mbrl.MbrlError, match="EnsembleConfig"):
        resolve(EnsembleConfig())


def test_values_are_discounted_sums_of_the_task_s_own_rewards(drift):
    policy = mbrl.train_offline(drift, alpha=40, discount=0.5, n_step=1, target_noise=0)
    # From 0.6 at full speed, the rewards are −0.6, −0.4 and −0.2. After a wrong step they are −0.6, −0.8, −0.6…
    assert policy.predict_value([[0.0], [0.6]]) == pytest.approx([0, -0.85], abs=0.06)
    assert policy.predict_value([0.6], [1.0]) == pytest.approx(-1.2125, abs=0.06)
    with pytest.raises(mbrl.MbrlError, match="keeps no critics"):
        mbrl.train_offline(drift, algo="bc", updates=1).predict_value([0.0])


def test_reprs_are_one_short_line_of_facts(drift, drift_model):
    policy = mbrl.train_offline(drift, alpha=1, updates=2)
    for thing, fact in [
        (drift, "episodes=150"),
        (drift_model, "members=5"),
        (policy, "algo='td3bc'"),
        (mbrl.evaluate(policy, DriftEnv(), episodes=200), "episodes=200"),
        (mbrl.compare([policy, policy], dynamics=drift_model), "policies=2"),
        (TD3BCConfig(alpha=3), "TD3BCConfig(alpha=3)"),
    ]:
        assert fact in repr(thing)
        assert len(repr(thing)) < 160


def test_metrics_keys_narrow_the_metrics_file(tmp_path):
    command = ("evaluate", "random", "--env", "Pendulum-v1", "--episodes", 2, "--metrics", tmp_path / "metrics.json")
    found = run_json(*command, "--metrics-keys", "mean_return")
    assert json.loads((tmp_path / "metrics.json").read_text()) == {"mean_return": found["mean_return"]}
