"""The fitted model as a simulator."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from dynamics.systems import dataset_of, episodes_of, spring
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.config.dynamics import EnsembleConfig
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.loading import load_model
from mbrl.dynamics.refit import Refitter
from mbrl_datasets.errors import MbrlError


def springs(episodes=100, **options):
    observations, actions, following, ends = episodes_of(spring, episodes, **options)
    return dataset_of(observations, actions, following, ends, -np.square(observations[:, 0]))


@pytest.fixture(scope="module")
def model():
    return fit_dynamics(springs())


def test_predicts_an_unseen_step(model):
    state, action = np.array([[0.3, -0.2]]), np.array([[0.5]])
    prediction = model.predict(state[0], action[0])
    assert prediction.next_observation == pytest.approx(spring(state, action)[0], abs=2e-3)
    assert prediction.reward == pytest.approx(-0.09, abs=0.03)
    assert (model.history, model.trust.verdict, model.metrics["held_out"]) == (0, "usable", "episodes")
    assert model.metrics["one_step_nmse"] < 1e-3 < 0.9 < model.metrics["baseline_one_step_nmse"]


def test_gradients_are_the_systems(model):
    state = model.start(torch.zeros(1, 1, 2))
    slope = torch.autograd.functional.jacobian(
        lambda a: model.step(state, a).state.mean().observation, torch.zeros(1, 1)
    )
    assert slope.flatten().tolist() == pytest.approx([0, 0.3], abs=0.01)


def test_a_subset_steps_like_those_members(model):
    state, action = model.starts(4), torch.rand(4, 1)
    whole, part = model.step(state, action), model.subset([3, 1]).step(state, action)
    torch.testing.assert_close(part.state.observation, whole.state.observation[[3, 1]])
    torch.testing.assert_close(part.reward, whole.reward[[3, 1]])


def test_warnings_are_calibrated_and_rise_off_the_data(model):
    fresh = springs(seed=1)
    state, action = model.starts_from(fresh, np.arange(len(fresh))), torch.from_numpy(fresh.actions)
    far = state._replace(observation=state.observation + 8)
    for measure in (model.disagreement, lambda state, action: model.novelty(state.observation, action)):
        assert 0.001 < (measure(state, action) > 1).float().mean() < 0.06
        assert (measure(far, action) > 1).all()


def test_rollouts_stay_finite_under_wild_actions(model):
    state = model.starts(3)
    for _ in range(50):
        state, reward, _ = model.step(state, torch.full((3, 1), 1e6), noise=True)
    assert state.observation.abs().max() < 10
    assert reward.max() <= 0


def test_units_offsets_and_constant_columns_do_not_matter():
    observations, actions, following, ends = episodes_of(spring)
    now, after = (np.c_[part * [1e4, 1e-4] + [1e6, 0], np.full(len(part), 7)] for part in (observations, following))
    actions = np.c_[50 + 50 * actions, np.full(len(actions), -3)]
    model = fit_dynamics(dataset_of(now, actions, after, ends, 1e6 * observations[:, 0]))
    assert model.metrics["one_step_nmse"] < 1e-3
    assert model.trust.reward_nmse < 1e-3
    assert model.predict(now[0], actions[0]).next_observation[2] == 7


def test_learns_termination_and_the_mean_of_a_rare_reward():
    observations, actions, following, ends = episodes_of(spring, 400)
    rewards = np.random.default_rng(0).random(len(actions)) < 0.01
    model = fit_model(dataset_of(observations, actions, following, ends, rewards, terminals=following.sum(1) > 1.4))
    assert min(model.trust.termination_recall, model.trust.termination_precision) > 0.9
    prediction = model.predict(observations, actions)
    assert prediction.reward.mean() == pytest.approx(rewards.mean(), rel=0.25)
    assert prediction.termination.mean() == pytest.approx((following.sum(1) > 1.4).mean(), rel=0.1)


def test_discrete_actions_have_no_order():
    random = np.random.default_rng(0)
    states, actions = random.normal(size=2000), random.integers(3, size=2000)
    following = states + np.array([1, -1, 0.5])[actions]
    model = fit_dynamics(dataset_of(states, actions, following, np.ones(2000, bool), discrete_actions=3), updates=200)
    assert model.predict(np.zeros((3, 1)), [0, 1, 2]).next_observation[:, 0] == pytest.approx([1, -1, 0.5], abs=0.02)
    assert model.as_env().action_space == gymnasium.spaces.Discrete(3)


@pytest.mark.parametrize("grows", [False, True])
def test_noise_is_calibrated(grows):
    def noisy(state, action, random):
        return spring(state, action) + 0.1 * random.normal(size=state.shape) * (np.abs(action) if grows else 1)

    data, fresh = (dataset_of(*episodes_of(noisy, 200, seed=seed)) for seed in (0, 1))
    model = fit_dynamics(data, validate=fresh)
    prediction = model.predict(fresh.observations, fresh.actions)
    covered = (prediction.low <= fresh.next_observations) & (fresh.next_observations <= prediction.high)
    assert 0.87 < covered.mean() < 0.93
    assert model.metrics["interval_coverage"] == pytest.approx(covered.mean(), abs=1e-3)
    assert 0.85 < model.metrics["free_run_coverage"] < 0.95
    assert model.history == 0
    for action in (0.2, 0.9):
        step = model.step(model.start(torch.zeros(500, 1, 2)), torch.full((500, 1), action), noise=True)
        assert step.state.observation.std((0, 1)).mean() == pytest.approx(0.1 * (action if grows else 1), rel=0.25)


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (loaded.content_hash, loaded.trust, loaded.metrics) == (model.content_hash, model.trust, model.metrics)

    config = json.loads((tmp_path / "model/config.json").read_text())
    config["config"]["spec"]["hidden"] = [3]
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    with pytest.raises(MbrlError, match="damaged"):
        load_model(tmp_path / "model")


def test_predict_refuses_bad_rows(model):
    with pytest.raises(MbrlError, match="2 observation values"):
        model.predict([1, 2, 3], [0])
    with pytest.raises(MbrlError, match="NaN"):
        model.predict([1, np.nan], [0])


def test_is_an_environment_that_stable_baselines_learns_in(model, tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model.save(tmp_path / "model")
    env = gymnasium.make("mbrl.dynamics.env:mbrl/Model-v0", model=tmp_path / "model")
    check_env(env.unwrapped)
    learner = PPO("MlpPolicy", env, n_steps=300, batch_size=100, learning_rate=3e-3, gamma=0.9, seed=0)

    def score():
        judge = Monitor(model.as_env())
        judge.reset(seed=0)
        return evaluate_policy(learner, judge, 10)[0]

    before = score()
    learner.learn(3000)
    assert score() > 0.7 * before  # returns are negative


def test_refits_improve_and_resume_exactly():
    refitter, resumed = Refitter(EnsembleConfig(updates=60)), Refitter(EnsembleConfig(updates=60))
    first = refitter.refit(springs(4))
    resumed.state = refitter.state
    assert refitter.refit(springs(20), 150) == resumed.refit(springs(20), 150) < first / 2
    assert refitter.model.content_hash == resumed.model.content_hash


def test_a_warm_start_leaves_the_given_model_alone(model):
    before = model.content_hash
    assert Refitter(model=model).refit(springs(10), 1) < 0.05
    assert model.content_hash == before
