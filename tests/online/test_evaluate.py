import gymnasium
import numpy as np
import pytest

import mbrl
from helpers import run_json
from mbrl.selection.scores import confidence_interval, d4rl_score
from online import plants

POINT = "online.plants:Point-v0"


def by_hand(make_controller, seeds, **env_args):
    env, returns = gymnasium.make(POINT, **env_args), []
    for seed in seeds:
        controller, (observation, _), total = make_controller(), env.reset(seed=seed), 0.0
        for _ in range(20):
            observation, reward, *_ = env.step(np.clip(np.float32(controller(observation)), 10, 30).reshape(1))
            total += reward
        returns.append(total)
    return returns


@pytest.mark.parametrize("policy", [plants.Integrator, plants.Integrator(), plants.Integrator().__call__])
def test_each_episode_has_its_seed_and_a_fresh_controller(policy):
    returns = mbrl.evaluate(policy, POINT, episodes=5, seed=40).returns
    assert returns.tolist() == pytest.approx(by_hand(plants.Integrator, range(40, 45)), abs=1e-9)


def test_a_saved_policy_brings_its_environment_arguments(point_policy):
    returns = mbrl.evaluate(point_policy, POINT, episodes=7, envs=3).returns
    assert returns.tolist() == pytest.approx(by_hand(lambda: point_policy.act, range(7), unit=5.0), abs=1e-4)


def test_the_command_reports_success():
    metrics = run_json("evaluate", "my_plants:towards_zero", "--env", "my_plants:Point-v0", "--episodes", 4)
    assert metrics["success_rate"] == 1 and len(metrics["returns"]) == 4
    assert metrics["ci95"][0] < metrics["mean_return"] < metrics["ci95"][1]
    assert "success_rate" not in mbrl.evaluate("random", "Pendulum-v1", episodes=1).metrics


def test_a_function_scores_alike_in_a_good_model():
    model = mbrl.fit_dynamics(mbrl.collect(POINT, steps=2000))
    real = mbrl.evaluate(plants.towards_zero, POINT).mean_return
    assert mbrl.evaluate(plants.towards_zero, dynamics=model).mean_return == pytest.approx(real, abs=1.5)


def test_scores_match_hand_values():
    assert confidence_interval(np.array([1.0, 2.0, 3.0])) == pytest.approx((2 - 2.48414, 2 + 2.48414), abs=1e-5)
    assert confidence_interval(np.array([1.0])) is None
    assert (d4rl_score("Hopper-v5", 3234.3), d4rl_score("Hopper-v4", -20.272305)) == pytest.approx((100, 0))
    assert d4rl_score("Pendulum-v1", 0) is None


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (lambda _: [1, 2], POINT, "returned 2 action values where 1 are needed"),
        (lambda _: np.nan, POINT, "NaN or infinity as an action"),
        (lambda _: 1 / 0, POINT, "failed with ZeroDivisionError"),
        (lambda _: 2, "CartPole-v1", "whole number from 0 to 1"),
        ("online.plants:missing", POINT, "Cannot import the policy"),
        ("random", None, "Give one of --env"),
    ],
)
def test_bad_policies_are_refused(policy, env, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.evaluate(policy, env)


def test_a_policy_for_other_shapes_is_refused(point_policy):
    with pytest.raises(mbrl.MbrlError, match=r"2 observation values .* against 3 observation values"):
        mbrl.evaluate(point_policy, "Pendulum-v1")


def test_episodes_that_never_end_are_refused(monkeypatch):
    monkeypatch.setattr("mbrl.collection.runner.ENDLESS_STEPS", 1000)
    with pytest.raises(mbrl.MbrlError, match="max_episode_steps"):
        mbrl.evaluate("random", "online.plants:Endless-v0")
    limited = mbrl.evaluate("random", "online.plants:Endless-v0", env_args={"max_episode_steps": 30})
    assert limited.metrics["mean_length"] == 30
