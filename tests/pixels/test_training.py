import dataclasses

import gymnasium
import h5py
import numpy as np
import pytest
import torch

import mbrl
from helpers import run_json
from mbrl.online.pixels.agent import PixelAgent
from mbrl.online.workers import LocalWorker
from mbrl_datasets.errors import MbrlError
from pixels.dots import Dots

DOTS = "pixels.dots:Dots-v0"
ARMS = {"curl": "mbrl/ReachImage-v0", "rig": "mbrl/ReachGoalImage-v0"}
BRIEF = {"steps": 130, "warmup_steps": 30, "updates_per_step": 0.2, "encoder_updates": 10, "encoder_batch_size": 8}


def train(algo, out=None, env_args=None, **settings):
    env_args = {"goal_image": algo == "rig"} | (env_args or {})
    return mbrl.train_online(DOTS, out, algo=algo, env_args=env_args, **BRIEF | settings)


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def final_distance(policy):
    env, distances = gymnasium.make(DOTS, **policy.info.env_args), []
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(20):
            observation, *_, info = env.step(policy.act(observation))
        distances.append(info["distance"])
    return np.mean(distances)


@pytest.fixture
def agents(monkeypatch):
    """Each agent whose run has ended."""
    found, conclude = [], PixelAgent.conclude
    monkeypatch.setattr(PixelAgent, "conclude", lambda agent: found.append(agent) or conclude(agent))
    return found


@pytest.mark.parametrize("algo", ARMS)
def test_learning_from_images_alone(algo):
    settings = {"warmup_steps": 600, "updates_per_step": 1, "encoder_updates": 150, "encoder_batch_size": 32}
    policy = train(algo, steps=1100, n_step=1, discount=0.8, frames=1, image_size=16, **settings)
    assert final_distance(policy) < 0.5  # about 1.1 at random


@pytest.mark.parametrize(
    ("algo", "env_args", "frames"),
    [("curl", {"goal_image": True}, 3), ("rig", {"ends": True}, 2), ("curl", {"layout": "hw"}, 1)],
)
def test_the_replay_holds_what_the_final_policy_would_see(algo, env_args, frames, agents):
    logged = mbrl.collect(DOTS, steps=30, env_args={"goal_image": algo == "rig"} | env_args)
    controller = train(
        algo, env_args=env_args, frames=frames, round_steps=7, dataset=logged, offline_updates=5
    ).controller
    images, coded = agents[0].experience.dataset(), agents[0].coded.dataset()
    assert images.observations.dtype == images.next_observations.dtype == np.uint8
    assert np.array_equal(images.episode_stops, coded.episode_stops)
    for first, stop in zip(images.episode_starts, images.episode_stops, strict=True):
        state, seen = torch.zeros(1, controller.state_size), []
        for row in [*images.observations[first:stop], images.next_observations[stop - 1]]:
            latent, state = controller.look(torch.tensor(row[None]).float(), state)
            seen.append(latent[0].numpy())
        np.testing.assert_allclose(coded.observations[first:stop], seen[:-1], atol=1e-4)
        np.testing.assert_allclose(coded.next_observations[first:stop], seen[1:], atol=1e-4)
    assert images.terminals.any() == (algo == "rig")
    assert not coded.terminals.any()


def test_rig_never_learns_from_the_environments_reward():
    assert same_weights(*(train("rig", env_args={"rewards": scale}).controller for scale in (1.0, -7.0)))
    assert not same_weights(*(train("curl", env_args={"rewards": scale}).controller for scale in (1.0, -7.0)))


def test_rig_explores_towards_a_new_imagined_goal_in_each_episode(monkeypatch):
    goals, gather = [], LocalWorker.gather

    def spy(actor, spec, *counts):
        goals.append(tuple(spec.policy.controller.imagined_goal[0].tolist()) if actor.started else None)
        gather(actor, spec, *counts)

    monkeypatch.setattr(LocalWorker, "gather", spy)
    policy = train("rig", steps=80, warmup_steps=20, round_steps=10, imagined_share=1)
    assert goals[2::2] == goals[3::2]
    assert len(set(goals[2:])) == 3
    assert policy.controller.imagined_goal is None


def test_demonstrations_make_rig_clone_and_then_use_awac():
    class Expert(Dots):
        def step(self, _):
            actions.append(np.clip(2 + 10 * (self.goal - self.place), 0, 4))
            return super().step(actions[-1])

    actions = []
    shown = mbrl.collect(gymnasium.wrappers.TimeLimit(Expert(goal_image=True), 8), steps=800)
    shown = dataclasses.replace(shown, actions=np.float32(actions[:800]))
    stages = {"cloning_updates": 400, "critic_updates": 10, "offline_updates": 10, "encoder_updates": 200}
    policy = train("rig", demonstrations=shown, steps=1, warmup_steps=0, frames=1, image_size=16, **stages)
    assert policy.metrics["learner"] == "awac"
    assert final_distance(policy) < 0.6


@pytest.mark.parametrize(
    ("algo", "layout", "settings"),
    [
        ("curl", "fchw", {"prioritised": True, "noise_kind": "ou", "noise": 0.1}),
        ("curl", "fhwc", {"continuous_transition": True, "normalise_observations": False, "encoder_updates": 1}),
        ("rig", "hw", {"latent_tolerance": 0.01, "prioritised": True, "keep_best": True, "eval_episodes": 1}),
        ("rig", "chw", {"latent_size": 1, "continuous_transition": True, "warmup_steps": 130}),
    ],
)
def test_layouts_and_replay_options(algo, layout, settings):
    policy = train(algo, env_args={"layout": layout}, **settings)
    env = Dots(layout=layout, goal_image=algo == "rig")
    actions = [policy.act(env.reset(seed=seed)[0]) for seed in (0, 1)]
    assert all(map(env.action_space.contains, actions))
    assert not np.array_equal(*actions)


@pytest.mark.parametrize("algo", ARMS)
def test_a_stopped_run_resumes_with_its_encoder(algo, tmp_path, monkeypatch):
    unbroken, step, calls = train(algo), Dots.step, iter(range(1000))
    # The encoder has made its last update before step 100.
    monkeypatch.setattr(Dots, "step", lambda env, action: 1 / 0 if next(calls) == 100 else step(env, action))
    with pytest.raises(MbrlError, match="ZeroDivisionError"):
        train(algo, tmp_path / "out")
    resumed = train(algo, tmp_path / "out")
    assert next(calls) == 131
    assert same_weights(resumed.controller.encoder, unbroken.controller.encoder)
    for name in ("real_steps", "updates", "encoder_updates"):
        assert resumed.metrics[name] == unbroken.metrics[name]


@pytest.mark.parametrize("algo", ARMS)
def test_policies_and_their_experience_work_with_the_other_commands(algo, tmp_path):
    out, saved, env = tmp_path / "policy", tmp_path / "replay.h5", ARMS[algo]
    policy = mbrl.train_online(env, out, algo=algo, env_args={"size": 19}, save_dataset=saved, keep_policies=1, **BRIEF)
    with h5py.File(saved) as file:
        assert (file["observations"].dtype, len(file["observations"])) == (np.uint8, 130)
    assert same_weights(mbrl.load_policy(out).controller, policy.controller)
    assert not same_weights(mbrl.load_policy(out / policy.metrics["kept_policies"][0]).controller, policy.controller)
    assert -400 < mbrl.evaluate(out, env=env, episodes=2).metrics["mean_return"] < 0
    assert mbrl.collect(env, policy=out, steps=20).observations.dtype == np.uint8
    assert mbrl.export(out, tmp_path / "policy.onnx").metrics["max_error"] < 1e-5
    mbrl.play(out, out=tmp_path / "policy.gif", episodes=1, env_args={"max_episode_steps": 3})
    assert (tmp_path / "policy.gif").read_bytes().startswith(b"GIF")


def test_the_command_with_workers(tmp_path):
    options = [part for key, value in (BRIEF | {"steps": 300}).items() for part in ("--set", f"{key}={value}")]
    found = run_json("train-online", "--algo", "rig", "--env", ARMS["rig"], "--workers", 2, *options, "--out", tmp_path)
    assert (found["real_steps"], found["encoder_updates"], found["learner"]) == (300, 10, "td3")


def unlike_images():
    env = Dots(goal_image=True)
    env.observation_space["desired_goal"] = Dots(height=30).observation_space
    return env


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {"algo": "curl"}, "needs image observations. Use --algo .*sac"),
        (DOTS, {"algo": "sac"}, "Use --algo curl or rig"),
        (DOTS, {"algo": "rig"}, "rig needs its goal as an image.*--algo curl"),
        (DOTS, {"algo": "curl", "hindsight": True}, "no setting 'hindsight'"),
        (DOTS, {"algo": "curl", "model": "ensemble"}, "no setting 'model'"),
        (ARMS["rig"], {"algo": "rig", "cloning_updates": 5}, "no effect without --demonstrations"),
        (unlike_images, {"algo": "rig"}, r"differ in shape: observation \(21, 27, 3\), desired_goal \(30, 27, 3\)"),
    ],
)
def test_refusals_come_before_anything_is_written(env, settings, message, tmp_path):
    with pytest.raises(MbrlError, match=message):
        mbrl.train_online(env, tmp_path / "out", steps=50, **settings)
    assert not list(tmp_path.iterdir())
