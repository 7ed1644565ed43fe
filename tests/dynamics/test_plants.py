"""Hidden state, dead time, column roles, and the verdict."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from dynamics.systems import controlled, dataset_of, episodes_of, lag, log_of, spring, steps_of
from helpers import shared
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.config.dynamics import EnsembleConfig
from mbrl.data.loading import load_dataset
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.response import step_response

ROWS = 6000
QUICK = EnsembleConfig(updates=120)


@pytest.fixture(scope="module")
def plant():
    """Gain 2 behind 8 steps of dead time, a measured disturbance, and a set-point that merely copies the action."""
    valve, inlet = steps_of(ROWS, 15, 0), steps_of(ROWS, 40, 1)
    outlet = 2 * lag(valve, 0.9, delay=8) + lag(inlet, 0.9) + 0.03 * np.random.default_rng(0).normal(size=ROWS)
    return log_of(
        np.c_[inlet, outlet, valve],
        valve,
        rewards=-np.abs(outlet - valve)[:-1],
        expression="-abs(obs_1 - obs_2)",
        observation_roles=("context", "state", "setpoint"),
    )


@pytest.fixture(scope="module")
def model(plant):
    return fit_dynamics(plant, model="ensemble", updates=300)


def test_finds_dead_time_gain_and_sensor_noise(model):
    assert (model.spec.delays, model.trust.verdict, model.metrics["held_out"]) == ((8,), "usable", "time blocks")
    assert model.metrics["gains"]["action_0"]["obs_1"] == pytest.approx(2, rel=0.05)
    assert model.metrics["settling_steps"] == pytest.approx(8 + 28, abs=5)
    assert step_response(model, 8).curves.mean(1).abs().max() < 0.1
    assert model.metrics["free_run_rmse"]["obs_1"] < 0.045
    state = model.starts(1).rows(torch.zeros(200, dtype=torch.long))
    for _ in range(50):
        state = model.step(state, torch.zeros(200, 1), noise=True).state
    assert state.observation[..., 1].std() == pytest.approx(0.03, rel=0.3)


def test_setpoints_feed_the_exact_reward_and_never_the_dynamics(model):
    state, action = model.starts(6, 5), torch.rand(6, 1)
    usual, moved = model.step(state, action), model.step(model.with_setpoints(state, torch.full((6, 1), 9.0)), action)
    assert torch.equal(usual.state.observation[..., :2], moved.state.observation[..., :2])
    assert (moved.state.observation[..., 2] == 9).all()
    assert torch.equal(moved.reward[0], -(state.observation[:, 1] - 9).abs())


def test_context_is_replayed_from_the_stored_log(plant, model):
    state = model.starts(1, 100)
    row = int(np.flatnonzero((plant.observations == state.observation.numpy()).all(1))[0])
    for ahead in range(1, 101):
        state = model.step(state, torch.zeros(1, 1)).state
        assert state.observation[0, 0, ::2].tolist() == plant.observations[row + ahead, ::2].tolist()


def test_live_rows_start_like_logged_ones(plant, model):
    for row in (3, 500):
        live = model.start(
            torch.from_numpy(plant.observations[None, : row + 1]), torch.from_numpy(plant.actions[None, :row])
        )
        torch.testing.assert_close(live.memory, model.starts_from(plant, [row]).memory)


def test_a_subset_keeps_the_meaning_of_hidden_state(plant, model):
    torch.testing.assert_close(model.subset([2]).starts_from(plant, [99]).memory, model.starts_from(plant, [99]).memory)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_is_an_environment(model):
    check_env(model.as_env(), skip_render_check=True)


def test_history_recovers_an_unmeasured_speed():
    observations, actions, following, ends = episodes_of(spring, 200)
    model = fit_model(dataset_of(observations[:, :1], actions, following[:, :1], ends), QUICK)
    plain, with_history = model.metrics["candidates"]
    assert model.history > 0
    assert with_history["error"] < plain["error"] / 3


@pytest.mark.parametrize("integral", [0, 0.1])
def test_pure_feedback_asks_for_a_step_test(integral):
    trust = fit_model(log_of(*controlled(ROWS, integral)), QUICK).trust
    assert trust.verdict == "gain sign varies"
    assert "step test" in trust.reason


def test_setpoint_changes_make_the_same_loop_usable():
    model = fit_model(log_of(*controlled(ROWS, 0.1, 3 * steps_of(ROWS, 40, 0))), QUICK)
    assert model.trust.usable
    assert step_response(model).gains.item() == pytest.approx(1, rel=0.2)  # the unmeasured disturbance biases it


def test_white_noise_is_no_better_than_the_baseline():
    model = fit_model(log_of(np.random.default_rng(0).normal(size=ROWS), steps_of(ROWS, 5, 0)), QUICK)
    assert (model.trust.verdict, model.trust.horizon) == ("no better than its baseline", 0)


def test_a_few_rows_are_too_little():
    actions = steps_of(60, 3, 0)
    assert fit_model(log_of(lag(actions, 0.8), actions), QUICK).trust.verdict == "too little data"


def test_the_door_demonstrations_are_too_little():
    door = load_dataset(shared("minari/D4RL/door/human-v2"))
    assert fit_model(door, EnsembleConfig(history=0, updates=300)).trust.verdict == "too little data"


def test_cascaded_tanks():
    table = np.genfromtxt(shared("plant-logs/cascaded_tanks.csv"), delimiter=",", skip_header=1)
    metrics = fit_dynamics(
        log_of(table[:, 2], table[:, 0]), validate=log_of(table[:, 3], table[:, 1]), model="ensemble", updates=200
    ).metrics
    assert metrics["free_run_steps"] >= len(table) - 50
    assert metrics["free_run_rmse"]["obs_0"] < 0.4 < metrics["linear_free_run_rmse"]["obs_0"]


def test_a_well_excited_log_is_usable_though_held_actions_leave_it():
    pushes = np.random.default_rng(0).uniform(-1, 1, 20_000)
    levels = np.column_stack([lag(pushes, 0.99), -lag(pushes, 0.98)])
    assert fit_model(log_of(levels, pushes), QUICK).trust.verdict == "usable"
