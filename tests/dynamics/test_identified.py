"""State-space models, as the default fit finds them from logs of plants."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.signal import lfilter

import mbrl
from dynamics.systems import controlled, dataset_of, lag, log_of, steps_of
from helpers import shared
from mbrl.dynamics.refit import Refitter
from mbrl.dynamics.replaying import replay

ROWS = 5000


def under_pi(move, gains, disturbance=0.02, noise=0.02, seed=0):
    """A log with a set-point column. `move(readings, actions)` is the undisturbed plant's next value."""
    random = np.random.default_rng(seed)
    targets, loads = steps_of(ROWS, 250, seed), disturbance * lfilter([0.14], [1, -0.99], random.normal(size=ROWS))
    values, felt, readings, actions, total = [0.0] * 10, [0.0] * 10, [], [], 0.0
    for target, load, error in zip(targets, loads, noise * random.normal(size=ROWS), strict=True):
        readings.append(values[-1] + error)
        total += gains[1] * (target - readings[-1])
        actions.append(gains[0] * (target - readings[-1]) + total)
        felt.append(actions[-1] + load)
        values.append(move(values, felt))
    return log_of(np.c_[readings, targets], np.array(actions), observation_roles=("state", "setpoint"))


def middle(model):
    return model.metrics["plant"]["operating_points"][1]


def holds(interval, truth):
    return interval["low"] < truth < interval["high"]


@pytest.fixture(scope="module")
def plant():
    """Gain 2, a lag of 9.5 steps and 4 of dead time, under a sluggish PI and a drifting load."""
    return under_pi(lambda values, actions: 0.9 * values[-1] + 0.2 * actions[-5], (0.2, 0.02), disturbance=0.1)


@pytest.fixture(scope="module")
def model(plant):
    return mbrl.fit_dynamics(plant)


def test_feedback_and_drift_do_not_bias_the_plant(model):
    assert (model.spec.family, model.metrics["loss"], model.trust.verdict) == ("statespace", "prediction", "usable")
    (path,) = middle(model)["paths"]
    assert path["gain"]["value"] == pytest.approx(2, rel=0.1)
    assert holds(path["gain"], 2) and holds(path["time_constant"], 9.49) and holds(path["dead_time"], 4)
    assert path["gain"]["high"] - path["gain"]["low"] < 0.6
    assert model.metrics["residuals"]["autocorrelation"] < 1.5 * model.metrics["residuals"]["bound"]
    assert "dead time" in model.summary()


def test_members_differ_by_what_the_log_leaves_open(model):
    gains = [model.linearise(member=member).dcgain() for member in range(model.members)]
    assert 0.005 < np.std(gains) < 0.2


def test_its_linear_form_is_a_control_system(model):
    z = np.exp(0.1j)
    system = model.linearise([0.5, 0.5])
    assert (system.input_labels, system.output_labels) == (["action_0"], ["obs_0"])
    assert system(z) == pytest.approx(0.2 * z**-4 / (z - 0.9), rel=0.1)
    with pytest.raises(mbrl.MbrlError, match="one finite value for each"):
        model.linearise([1, 2, 3])


def test_simulated_noise_drifts_as_the_plants_does(model):
    state, generator = model.starts(1).rows(torch.zeros(100, dtype=torch.long)), torch.Generator().manual_seed(0)
    readings = []
    for _ in range(400):
        state = model.step(state, torch.zeros(100, 1), noise=True, generator=generator).state
        readings.append(state.observation[..., 0])
    assert readings[-1].std() == pytest.approx(0.19, rel=0.4)
    assert (readings[-1] - readings[-2]).std() == pytest.approx(0.02 * 2**0.5, rel=0.2)


def test_rollouts_may_pass_between_members_or_leave_some_out(plant, model):
    state, action = model.starts_from(plant, [300, 900]), torch.ones(2, 1)
    own, mixed, alone = state, state, (part := model.subset([3])).starts_from(plant, [300, 900])
    for step in range(20):
        own, alone = model.step(own, action).state, part.step(alone, action).state
        mixed = model.step(mixed, action).state.pick(torch.full((2,), step % model.members))
    torch.testing.assert_close(alone.observation[0], own.observation[3], atol=1e-3, rtol=0)
    torch.testing.assert_close(mixed.observation, own.mean().observation, atol=0.1, rtol=0)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_it_is_saved_and_used_like_any_model(plant, model, tmp_path):
    model.save(tmp_path / "model")
    loaded = mbrl.load_model(tmp_path / "model")
    assert loaded.content_hash == model.content_hash
    check_env(loaded.as_env(), skip_render_check=True)
    assert loaded.predict([0.5, 0], [0.25]).next_observation[0] == pytest.approx(0.5, abs=0.1)  # from a single row
    assert Refitter(model=loaded).refit(plant, 5) < 1.1

    planner = mbrl.plan(loaded, cost="(obs_0 - obs_1)**2")
    values, actions = [0.0], [0.0] * 5
    for _ in range(40):
        actions.append(float(planner.act([values[-1], 0.6])[0]))
        values.append(0.9 * values[-1] + 0.2 * actions[-5])
    assert values[-1] == pytest.approx(0.6, abs=0.05)


def test_an_unstable_plant_is_judged_under_its_feedback():
    model = mbrl.fit_dynamics(under_pi(lambda values, actions: 1.05 * values[-1] + 0.1 * actions[-1], (2, 0.05)))
    assert model.trust.usable
    assert model.trust.feedback_horizon > model.trust.horizon
    assert middle(model)["unstable"] == 1
    assert middle(model)["growth_rate"]["value"] == pytest.approx(np.log(1.05), rel=0.15)
    assert middle(model)["paths"][0]["gain"]["value"] is None


def test_an_inverse_response_is_found():
    def move(values, actions):
        return 1.6 * values[-1] - 0.63 * values[-2] - 0.15 * actions[-1] + 0.18 * actions[-2]

    (path,) = middle(mbrl.fit_dynamics(under_pi(move, (0.4, 0.04))))["paths"]
    assert path["inverse_response"] > 0.9
    assert holds(path["gain"], 1)


def test_a_nonlinear_system_is_simulated_down_to_its_sensor_noise():
    def record(seed):
        random = np.random.default_rng(seed)
        inputs = lfilter([0.5], [1, -0.5], random.normal(size=3100))
        inner = np.tanh(2 * lfilter([0, 0.4], [1, -0.6], inputs))
        return log_of(lfilter([0, 0.3], [1, -0.7], inner) + 0.002 * random.normal(size=3100), inputs)

    fitted, test = record(0), record(1)
    model = mbrl.fit_dynamics(fitted, validate=test)
    assert model.metrics["free_run_rmse"]["obs_0"] < 0.004 < model.metrics["linear_free_run_rmse"]["obs_0"] / 5
    assert replay(model, test, np.array([19]), np.array([50])).error.mean().sqrt() < 0.004  # from a short window


def test_pure_feedback_still_asks_for_a_step_test():
    assert mbrl.fit_dynamics(log_of(*controlled(3000, 0.1))).trust.verdict == "gain sign varies"


def test_noise_alone_is_not_usable():
    assert not mbrl.fit_dynamics(log_of(np.random.default_rng(0).normal(size=2000), steps_of(2000, 5, 0))).trust.usable


def test_one_step_is_enough():
    heater = 50.0 * (np.arange(600) >= 30)
    readings = 21 + 0.6 * lag(heater, np.exp(-1 / 100), delay=12) + 0.05 * np.random.default_rng(0).normal(size=600)
    model = mbrl.fit_dynamics(log_of(readings, heater))
    assert model.trust.usable
    found = [middle(model)["paths"][0][key]["value"] for key in ("gain", "time_constant", "dead_time")]
    assert found == pytest.approx([0.6, 100, 12], rel=0.03)


def test_two_outputs_each_have_their_own_paths():
    first, second, noise = steps_of(1500, 12, 0), steps_of(1500, 9, 1), np.random.default_rng(0).normal(size=(1500, 2))
    outputs = np.c_[2 * lag(first, 0.8, 3) - lag(second, 0.8), lag(first, 0.9) + 3 * lag(second, 0.9, 6)]
    model = mbrl.fit_dynamics(log_of(outputs + 0.05 * noise, np.c_[first, second]))
    paths = middle(model)["paths"]
    assert [path["gain"]["value"] for path in paths] == pytest.approx([2, 1, -1, 3], rel=0.05)
    assert [path["dead_time"]["value"] for path in paths] == pytest.approx([3, 0, 0, 6], abs=0.3)


def test_a_real_heater():
    columns = {"observation": "Temperature 1 (degC)", "action": "Heater 1 (%)", "context": "Heater 2 (%)"}
    model = mbrl.fit_dynamics(mbrl.import_dataset(shared("plant-logs/tclab_599.txt"), time="Time (sec)", **columns))
    assert model.trust.usable
    assert model.metrics["free_run_rmse"]["Temperature 1 (degC)"] < 0.5


def test_batches_with_constant_columns_and_odd_units():
    inputs, random = steps_of(900, 8, 0).reshape(10, 90), np.random.default_rng(0)
    levels = np.array([lag(run, 0.8, delay=2) for run in inputs]) + 0.03 * random.normal(size=inputs.shape)
    seen = np.stack([1e5 + 1e3 * levels, 7 + 0 * levels, 0 * levels], -1)
    actions = np.stack([1e-3 * inputs, 0 * inputs], -1)[:, :-1].reshape(-1, 2)
    now, after, ends = seen[:, :-1].reshape(-1, 3), seen[:, 1:].reshape(-1, 3), np.arange(10 * 89) % 89 == 88
    dataset = dataset_of(now, actions, after, ends, observation_roles=("state", "state", "context"))
    model = mbrl.fit_dynamics(dataset, members=1, updates=100)
    assert (model.spec.family, model.trust.verdict) == ("statespace", "usable")
    assert middle(model)["paths"][0]["gain"]["value"] == pytest.approx(1e6, rel=0.05)
    assert model.predict(now[5], actions[5]).next_observation[1] == 7
