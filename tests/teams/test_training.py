import json
from pathlib import Path

import numpy as np
import pytest

import mbrl
from helpers import refusal, run_json
from mbrl.envs.games import MaxOfTwo
from mbrl.policies.policy import Policy
from mbrl.replay.rewards import RewardScaler

TARGETS, GAME = "my_targets:Targets", "mbrl/MaxOfTwo-v0"
QUICK = {"steps": 600, "updates_per_step": 0.7, "discount": 0.0, "learning_rate": 0.01, "batch_size": 64}


def agent_returns(policy):
    return list(mbrl.evaluate(policy, TARGETS, episodes=20).metrics["agent_returns"].values())


@pytest.fixture(scope="module")
def trained():
    return mbrl.train_online("teams.targets:Targets", algo="masac", critic="mlp", **QUICK)


def test_each_agent_learns_its_own_task(trained):
    assert min(agent_returns(trained)) > -0.8  # the best constant action gets −1.6


def test_r2g_settles_where_simultaneous_steps_circle():
    settings = {"steps": 1000, "updates_per_step": 0.5, "learning_rate": 0.005, "batch_size": 64}
    policy = mbrl.train_online("mbrl/ZeroSum-v0", algo="r2g", **settings)
    assert max(map(abs, policy.metrics["mean_actions"].values())) < 0.2


def test_an_agent_acts_alone_as_it_does_in_the_team(trained):
    rows = np.random.default_rng(0).uniform(0, 2, (8, 6)).astype(np.float32) * np.repeat([1, 10, 100], 2)
    noise, nothing = np.random.default_rng(1).normal(size=(8, 6)), np.zeros((8, 0))
    assert trained.controller.is_stochastic
    for index in range(3):
        alone, own = Policy(trained.controller.agent(index), trained.info), np.s_[:, 2 * index : 2 * index + 2]
        assert alone.act(rows[own]) == pytest.approx(trained.act(rows)[own], abs=1e-4)
        sampled = trained.step(rows, nothing, nothing, noise)[0]
        assert alone.step(rows[own], nothing, nothing, noise[own])[0] == pytest.approx(sampled[own], abs=1e-4)


def test_fine_tuning_starts_from_the_team_and_its_data(trained):
    data = mbrl.collect(TARGETS, steps=100)
    policy = mbrl.train_online(TARGETS, algo="r2g", steps=20, from_policy=trained, dataset=data, critic_updates=20)
    assert policy.metrics["updates"] == 100 and policy.act(np.ones(6)).shape == (6,)
    held = mbrl.train_online(TARGETS, algo="masac", steps=20, from_policy=trained, critic_updates=5)
    assert agent_returns(held) == pytest.approx(agent_returns(trained))


def test_training_explores_by_sampling():
    mbrl.train_online(GAME, algo="masac", steps=200, updates_per_step=0.01, save_dataset="steps.h5")
    actions = mbrl.load_dataset("steps.h5").actions[100:]
    assert actions.std(0).min() > 0.3 and abs(np.corrcoef(actions.T)[0, 1]) < 0.5


def test_rewards_that_cancel_or_end_at_once_still_get_useful_units():
    for env in ("mbrl/ZeroSum-v0", GAME):
        data = mbrl.collect(env, steps=200)
        rewards = RewardScaler(0.99).fitted_to_returns(data).of_dataset(data)
        assert rewards.shape == (200, 2) and (rewards.mean(), rewards.std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_run_with_every_option_resumes():
    options = {"algo": "r2g", "steps": 400, "updates_per_step": 0.1, "env_args": {"fails_after": 240}, "level": 2}
    options |= {"prioritised": True, "continuous_transition": True, "landmarks": [[0]], "keep_policies": 1}
    with pytest.raises(mbrl.MbrlError, match="radio is down"):
        mbrl.train_online(TARGETS, "out", **options)
    assert Path("out.partial").exists()
    Path("repaired").touch()
    metrics = mbrl.train_online(TARGETS, "out", **options).metrics
    assert (metrics["real_steps"], metrics["updates"], metrics["kept_policies"]) == (400, 40, ["step_200"])


def test_a_resumed_game_continues_its_path(monkeypatch, caplog):
    options = {"algo": "r2g", "steps": 300, "updates_per_step": 0.1}
    mbrl.train_online(GAME, plots="whole", **options)
    advance, calls = MaxOfTwo.advance, iter(range(230))

    with monkeypatch.context() as patch, pytest.raises(mbrl.MbrlError):
        patch.setattr(MaxOfTwo, "advance", lambda env, actions: advance(env, actions + 0 * next(calls)))
        mbrl.train_online(GAME, "out", **options)
    with caplog.at_level("INFO", "mbrl"):
        mbrl.train_online(GAME, "out", plots="resumed", **options)
    whole, resumed = (
        [point["y"] for point in json.loads(Path(run, "actions.json").read_bytes())] for run in ("whole", "resumed")
    )
    assert "and 20 updates" in caplog.text and len(resumed) == len(whole) == 62
    assert resumed[:21] == pytest.approx(whole[:21], abs=1e-6)  # the last of these is from the restored policy


def test_the_commands():
    command = ["train-online", "--env", GAME, "--env-arg", "players=3", "--algo", "r2g", "--steps", 150]
    metrics = run_json(*command, "--set", "updates_per_step=0.2", "--out", "out", "--save-dataset", "steps.h5")
    assert (metrics["real_steps"], metrics["updates"]) == (150, 30)
    positions = 10 * np.array(list(metrics["mean_actions"].values()))
    expected = max(-0.8 / 3 * np.square(positions + 5).sum(), 10 - np.square(positions - 5).sum())
    assert run_json("evaluate", "out", "--env", GAME)["mean_return"] == pytest.approx(expected, abs=1e-3)
    assert "Use --algo masac or r2g" in refusal("train-online", "--env", GAME, "--steps", 100, "--out", "other")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, "masac needs several agents"),
        ({"level": 2}, "no setting 'level'"),
        ({"algo": "r2g", "other_actions": "policy"}, "no setting 'other_actions'"),
        ({"critic": "mlp", "landmarks": [[0]]}, "landmarks has no effect"),
        ({"adjacency": [[0, 1], [1]]}, "2 rows of 2"),
        ({"adjacency": [[0, 1], [1, np.inf]]}, "finite"),
        ({"landmarks": [[0], [0, 0]]}, "same number of columns"),
        ({"landmarks": [[1]]}, "columns 0 to 0"),
        ({"algo": "r2g", "env_args": {"players": 1000}, "batch_size": 65536}, "1000 agents need .* GB"),
    ],
)
def test_what_cannot_apply_is_refused(settings, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.train_online(out="out", **{"env": GAME, "algo": "masac", "steps": 100, **settings})
    assert not list(Path().glob("out*"))
