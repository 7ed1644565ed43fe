"""A noisy heater with a lag of 40 steps, logged under a sluggish PI controller."""

import msgspec
import numpy as np
import pytest
import torch

import mbrl
from mbrl.config.offline import TD3BCConfig
from mbrl.config.plant import PlantSettings
from mbrl.dynamics.downsampled import DownsampledModel
from mbrl.offline.recipe import make_recipe
from mbrl.offline.trainee import Trainee
from mbrl.optim.device import seeded
from mbrl.plants.plant import identify_plant, make_judge

DWELL = 160
COLUMNS = {"observation": "T", "setpoint": "aim", "action": "Q", "time": "time", "action_bounds": [0, 100]}


def sluggish_pi():
    total = [30.0]

    def act(observation):
        error = observation[1] - observation[0]
        total[0] += error / 20
        return [np.clip(2 * error + total[0], 0, 100)]

    return act


def closed_loop(act, aims, ambient=20.0, gain=0.6):
    temperature, rows, random = 38.0, [], np.random.default_rng(0)
    for aim in np.repeat(aims, DWELL):
        reading = temperature + random.normal(0, 0.03)
        rows.append([reading, aim, *act(np.array([reading, aim]))])
        temperature += (ambient + gain * rows[-1][2] - temperature) / 40
    return np.array(rows)


def errors(policy, **plant):
    policy.reset()
    rows = closed_loop(policy.act, [46, 37, 43, 41], **plant)
    return np.abs(rows[:, 0] - rows[:, 1]).reshape(-1, DWELL)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = closed_loop(sluggish_pi(), np.random.default_rng(0).uniform(35, 50, 35))
    path = tmp_path_factory.mktemp("plant") / "log.csv"
    np.savetxt(path, np.column_stack([5 * np.arange(len(rows)), rows]), "%.6g", ",", header="time,T,aim,Q", comments="")
    return mbrl.import_dataset(path, reward="-abs(T - aim)", **COLUMNS)


@pytest.fixture(scope="module")
def model(dataset):
    return mbrl.fit_dynamics(dataset, history=8, hidden=[16], updates=200, device="cpu")


@pytest.fixture(scope="module")
def policy(dataset, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant") / "policy"
    mbrl.train_offline(dataset, folder, dynamics=model, updates=50, gradient_updates=120, device="cpu")
    return mbrl.load_policy(folder)


def test_the_controller_beats_the_logged_one_on_new_set_points(policy):
    logged = closed_loop(sluggish_pi(), [46, 37, 43, 41])
    assert policy.info.algo == "gradient"
    assert errors(policy).mean() < 0.5 * np.abs(logged[:, 0] - logged[:, 1]).mean()


def test_drift_leaves_no_offset(policy):
    assert errors(policy, ambient=12, gain=0.51)[:, -30:].mean() < 0.15


def test_the_policy_holds_its_action_for_the_stored_period(policy):
    plant = policy.metrics["plant"]
    assert (plant["control_period"], plant["step_seconds"], policy.info.step_seconds) == (2, 5, 5)
    assert plant["settling_steps"] == pytest.approx(120, rel=0.15)
    assert plant["discount"] == pytest.approx(1 - 3 / plant["settling_steps"])
    policy.reset()
    actions = closed_loop(policy.act, [39])[:, 2]
    assert (actions[::2] == actions[1::2]).all() and actions.std() > 0
    assert "Call the policy every 5 s with T, aim; it returns Q" in policy.summary()


def gradient_trainee(dataset, model):
    config = TD3BCConfig(device="cpu")
    judge, plant = make_judge(model, dataset, config, seed=0)
    return Trainee(make_recipe(config, dataset, model, plant).learners[1], dataset, judge)


def test_history_is_a_choice_and_the_actor_without_it_ignores_it(dataset, model, policy):
    assert {"gradient", "gradient with history"} < {row["name"] for row in policy.metrics["candidates"]}
    with seeded(0, model.device):
        trainee = gradient_trainee(dataset, model)
        for _ in range(3):
            trainee.update()
    from_history = trainee.learner.actor_net.weight0[:, -trainee.features.history_size :]
    assert not from_history[0].any() and from_history[1].all()


def test_a_move_penalty_lowers_travel(dataset, model, policy):
    calm = mbrl.train_offline(dataset, dynamics=model, updates=50, move_penalty=60, device="cpu")
    assert calm.info.algo == "gradient"
    assert calm.metrics["actuator_travel"] < 0.6 * policy.metrics["actuator_travel"]


def test_the_condensed_model_follows_the_ensemble(dataset, model):
    with seeded(0, model.device):
        held = DownsampledModel(model, 5)
        state = model.step(model.starts(32), torch.full((32, 1), 35.0)).state
        state, actions = state._replace(upcoming=state.upcoming[:, :0]), 15 + 45 * torch.rand(12, 32, 1)
    point, aim = held.point(state), state.observation[..., 1:]
    for action in actions:
        point = held(point, held.observation(point, aim), action.expand(5, -1, -1))[0]
        for _ in range(5):
            state = model.step(state, action).state
    torch.testing.assert_close(
        point[..., 0], state.observation[..., 0], atol=0.05 * dataset.observations[:, 0].std(), rtol=0
    )


def test_the_condensed_model_is_noisier_where_the_ensemble_is(model, monkeypatch):
    with seeded(0, model.device):
        held = DownsampledModel(model, 5)
        state = model.step(model.starts(8), torch.full((8, 1), 35.0)).state

    def noise(factor):
        monkeypatch.setattr(type(model.uncertainty), "factor", lambda *_: torch.tensor(factor))
        with seeded(0, model.device):
            return torch.stack(held.noise(held.point(state), state.observation, torch.full((5, 8, 1), 35.0), 1))

    assert noise(1.0).any()
    torch.testing.assert_close(noise(3.0), 3 * noise(1.0))


def test_runs_get_new_set_points_and_disturbances_within_the_setting(model):
    scenario = identify_plant(model, None, PlantSettings(disturbance=0.1)).scenario
    with seeded(0, model.device):
        state, actuators = scenario.draw(model, scenario.starts(model, 0)[:200])
    assert scenario.per_step and len(state.upcoming.unique()) > 300
    at_usual_power = actuators.offset + (actuators.gain - 1) * model.network.scales.action.mean
    assert at_usual_power.abs().max() == pytest.approx(10, rel=0.05)
    assert identify_plant(model, None, PlantSettings(plant=False)) is None


def test_a_model_that_is_not_trusted_trains_and_chooses_nothing(dataset, model):
    doubted = model.subset(range(model.members))
    doubted.trust = msgspec.structs.replace(model.trust, verdict="gain sign varies", reason="Run a step test.")
    kept = mbrl.train_offline(dataset, dynamics=doubted, updates=20, device="cpu")
    assert "Run a step test" in kept.summary() and "keep the plant's present controller" in kept.summary()
    assert [row["name"] for row in kept.metrics["candidates"]] == ["cloning"]


def test_a_resumed_learner_matches_an_unbroken_one(dataset, model):
    with seeded(0, model.device):
        unbroken, resumed = (gradient_trainee(dataset, model) for _ in range(2))
        unbroken.update()
    resumed.load_state_dict(unbroken.state_dict())
    for trainee in (unbroken, resumed):
        with seeded(1, model.device):
            trainee.update()
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_logged_reward_gets_its_formula_back(dataset, model):
    learned = model.subset(range(model.members))
    learned.expression, learned.spec = None, msgspec.structs.replace(model.spec, reward_expression=None)
    recovered = identify_plant(learned, dataset, PlantSettings()).model
    stored = mbrl.Model.from_config(recovered.config())

    assert learned.expression is None
    assert stored.exact_reward(torch.tensor([40.0, 43.0]), torch.tensor([100.0])) == pytest.approx(-3, abs=1e-3)
