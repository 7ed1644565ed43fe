import signal
from pathlib import Path

import gymnasium
import msgspec
import numpy as np
import pytest
import torch

import mbrl
from helpers import MBRL, run
from mbrl.runs.files import hashes_in
from online import plants
from runs.servers import eventually

POINT = "online.plants:Point-v0"
QUICK = {"updates_per_step": 4}
SMALL_MODEL = {"model_settings": {"members": 2, "updates": 200}, "model_updates": 50}


def score(policy, **env_args):
    """In plain units: the best is about 19.6, and random play gets about 7."""
    return mbrl.evaluate(
        policy, POINT, episodes=20, env_args={"reward_unit": 1, "reward_offset": 0} | env_args
    ).mean_return


@pytest.fixture(scope="module")
def random_data():
    return mbrl.collect(POINT, steps=1000)


@pytest.mark.parametrize(
    "env_args",
    [
        {"unit": 1e-4, "reward_unit": 1e-5},
        {"unit": 1e3, "offset": 1e5, "reward_unit": 1e4, "reward_offset": -1e6},
        {"edge": 1.05},
    ],
)
def test_sddpg_learns_in_any_units_and_with_terminations(env_args):
    policy = mbrl.train_online(POINT, steps=200, env_args=env_args, **QUICK, **SMALL_MODEL)
    assert score(policy) > 18 and policy.metrics["simulated_share"] > 0.4


def test_ending_an_episode_is_learned_when_staying_costs():
    policy = mbrl.train_online(POINT, algo="ddpg", steps=200, env_args={"edge": 1.05, "reward_offset": -9.0}, **QUICK)
    assert mbrl.evaluate(policy, POINT, episodes=20).metrics["mean_length"] < 5


def test_every_real_step_is_counted_and_runs_repeat():
    plants.Counted.steps = 0
    for out in ("a", "b"):
        options = {
            "steps": 133,
            "env_args": {"fault": "global noise"},
            "updates_per_step": 1,
            "eval_episodes": 1,
            **SMALL_MODEL,
        }
        metrics = mbrl.train_online(plants.counted_point, out, **options).metrics
    assert (metrics["real_steps"], metrics["updates"]) == (133, 133)
    assert plants.Counted.steps == 2 * (133 + metrics["test_steps"])
    assert hashes_in(Path("a")) == hashes_in(Path("b"))


@pytest.mark.parametrize("prize", [1e-8, 1e8])
def test_a_first_reward_of_any_size_is_learned_from(prize):
    class Late(plants.Point):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, prize * reward * (self.count > 125), *rest

    env = gymnasium.wrappers.TimeLimit(Late(), 20)
    policy = mbrl.train_online(env, algo="ddpg", steps=150, updates_per_step=0.5)
    assert 0.01 < policy.info.reward_scale * prize < 100
    assert policy.critic(torch.zeros(1, 3)).abs().max() < 10


def test_a_model_with_set_points_is_a_warm_start_too():
    model = mbrl.fit_dynamics(mbrl.collect("mbrl/Reach-v0", steps=1000), updates=200, history=0, rollout=1)
    policy = mbrl.train_online("mbrl/Reach-v0", dynamics=model, steps=100, offline_updates=20, model_updates=5)
    assert policy.spaces.observation_roles == model.spaces.observation_roles
    assert policy.metrics["simulated_share"] > 0


def test_a_model_that_cannot_predict_is_not_used():
    class Noise(plants.Point):
        def step(self, action):
            self.x += 3 * self.np_random.normal()
            return super().step(action)

    metrics = mbrl.train_online(Noise, steps=200, updates_per_step=0.2, **SMALL_MODEL).metrics
    assert metrics["state_error"] > 0.5 and metrics["simulated_share"] == 0


def test_the_paper_preset_fits_once_and_then_learns_in_simulation():
    options = {"offline_updates": 800, "real_updates": 80, "horizon": 20, "rollout_updates": 100, "tau": 0.05}
    policy = mbrl.train_online(POINT, preset="paper", steps=200, actor_learning_rate=1e-3, **options, **SMALL_MODEL)
    assert (policy.metrics["refits"], policy.metrics["simulated_share"]) == (1, 0.9)
    assert score(policy) > 17


def test_a_dataset_or_a_model_replaces_real_steps(random_data):
    options = {"offline_updates": 1000, "updates_per_step": 0.1, **SMALL_MODEL}
    assert score(mbrl.train_online(POINT, dataset=random_data, steps=1, **options)) > 18
    model = mbrl.fit_dynamics(random_data, updates=300)
    policy = mbrl.train_online(POINT, dynamics=model, steps=100, **options)
    assert score(policy) > 18 and policy.metrics["simulated_share"] > 0.8
    assert policy.metrics["state_error"] < 0.01


def test_fine_tuning_starts_from_the_policy_and_ends_above_it(random_data):
    cloned = mbrl.train_offline(random_data, algo="bc", select=False, updates=100)
    held = mbrl.train_online(POINT, from_policy=cloned, dataset=random_data, algo="ddpg", steps=1, **_only_critic(20))
    np.testing.assert_array_equal(held.act(random_data.observations), cloned.act(random_data.observations))
    tuned = mbrl.train_online(
        POINT, from_policy=cloned, dataset=random_data, algo="ddpg", steps=200, critic_updates=200
    )
    assert score(tuned) > score(cloned) + 3


def test_fine_tuning_keeps_the_exploration_and_the_time_step():
    settings = {"algo": "ppo", "keep_best": False, "eval_episodes": 0}
    first = mbrl.train_online(POINT, steps=2048, learning_rate=0.02, **settings)
    first.info = msgspec.structs.replace(first.info, step_seconds=2.5)
    second = mbrl.train_online(POINT, from_policy=first, steps=64, learning_rate=1e-9, **settings)

    fresh = mbrl.train_online(POINT, steps=64, learning_rate=1e-9, **settings)
    assert second.controller.deviations == pytest.approx(first.controller.deviations, rel=1e-4)
    assert fresh.controller.deviations != pytest.approx(first.controller.deviations, rel=0.05)
    assert second.info.step_seconds == 2.5


def _only_critic(updates):
    return {"critic_updates": updates, "updates_per_step": 0.5}


def test_awac_clones_then_learns_offline_then_online(random_data):
    shown = mbrl.collect(POINT, steps=400, policy=lambda _: 22, noise=0.2)
    stages = {"cloning_updates": 100, "critic_updates": 100, "offline_updates": 0}
    policy = mbrl.train_online(
        POINT, "out", algo="awac", dataset=random_data, demonstrations=shown, steps=100, **stages
    )
    assert mbrl.load_policy("out/offline").act(shown.observations).mean() == pytest.approx(22, abs=0.5)
    assert score("out/offline") < 10 and score(policy) > 16


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "discrete actions, and sddpg needs continuous ones. Use --algo ppo"),
        (POINT, {"algo": "td3", "hindsight": True}, "needs a goal environment.*mbrl/ReachGoal-v0"),
        (POINT, {"algo": "ppo", "prioritised": True}, "no setting 'prioritised'.*td3, sac"),
        (POINT, {"algo": "ppo", "workers": 2}, "Use --algo sac"),
        (POINT, {"algo": "sac", "horizon": 5}, "horizon has no effect without --model"),
        (POINT, {"algo": "sac", "ou_theta": 0.3}, "noise_kind=ou"),
        (POINT, {"target_return": 5, "eval_episodes": 0}, "judged by tests"),
        ("online.plants:Cube-v0", {"algo": "sac", "hindsight": True, "env_args": {"bonus": 1}}, "another task"),
        (POINT, {"algo": "ddpg", "learning_rate": 1e12}, "Training diverged"),
        (POINT, {"model": "oracle"}, "Unknown model 'oracle'"),
        (POINT, {"env_args": {"fault": "nan"}}, "returned NaN"),
        (POINT, {"algo": "ddpg", "env_args": {"reward_unit": 0}}, "Every reward"),
        (POINT, {"env_variants": [{"colour": 1}]}, "Cannot make the environment"),
    ],
)
def test_bad_runs_stop_with_the_cause_and_save_nothing(env, options, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.train_online(env, "out", steps=20, **options)
    assert not Path("out").exists()


def test_inputs_from_another_system_are_refused(random_data, point_policy):
    for given in ({"dataset": random_data}, {"from_policy": point_policy}):
        with pytest.raises(mbrl.MbrlError, match="does not match Pendulum-v1"):
            mbrl.train_online("Pendulum-v1", steps=10, **given)


def test_a_stopped_run_resumes_from_an_episode_boundary(start):
    command = ["train-online", "--env", "my_plants:Point-v0", "--steps", 200, "--out", "out"]
    command += ["--set", "updates_per_step=3", "--set", "model_settings={members: 2, updates: 200}"]
    command += ["--set", "model_updates=50", "--env-arg", "fault=hang", "--env-arg", "after=160"]
    process = start(MBRL, *command)
    eventually(Path("hanging").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143

    Path("repaired").touch()
    assert "Resuming from an episode boundary, after 160 real steps" in run(*command).stderr
    metrics = mbrl.load_policy("out").metrics
    assert (metrics["real_steps"], metrics["updates"]) == (200, 600)
    assert not Path("out.partial").exists()
    assert score("out") > 18
