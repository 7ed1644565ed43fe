"""Own networks, losses, controllers, callbacks and online algorithms."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import mbrl
from helpers import ROOT, refusal, run_json
from logs import DriftEnv
from research.mine import Gains, Greedy, Residual, WithTorchAdam, huber

POINTS = np.float32([[-0.8], [-0.3], [0.3], [0.8]])
IN_TESTS = {"cwd": ROOT / "tests"}


def steers_home(policy):
    return bool((policy.act(POINTS) * POINTS < -0.1).all())


def test_own_networks_learn_and_load_only_once_their_module_is_imported(drift, tmp_path):
    own = {"actor_network": Residual, "critic_network": Residual, "critic_loss": huber}
    policy = mbrl.train_offline(drift, tmp_path / "policy", alpha=10, updates=400, **own)
    assert steers_home(policy)
    assert policy.modules == ["research.mine"]
    loaded = mbrl.load_policy(tmp_path / "policy")
    assert loaded.predict_value(POINTS) == pytest.approx(policy.predict_value(POINTS))

    command = ("export", tmp_path / "policy", "--out", tmp_path / "policy.onnx")
    assert "mbrl --import research.mine" in refusal(*command, **IN_TESTS)
    run_json("--import", "research.mine", *command, **IN_TESTS)
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": POINTS})[0]
    assert exported == pytest.approx(policy.act(POINTS), abs=1e-5)


@pytest.mark.parametrize("algo", ["bc", "td3bc", "rebrac", "iql", "awac", "cql"])
def test_an_own_network_fits_every_offline_algorithm(drift, drift_model, algo):
    own = {"actor_network": Residual} | ({} if algo == "bc" else {"critic_network": Residual, "critic_loss": huber})
    policy = mbrl.train_offline(drift, dynamics=drift_model, algo=algo, updates=10, **own)
    assert list(policy.candidates.values())[-1].modules == ["research.mine"]


def test_an_own_actor_loss_replaces_the_algorithm_s(drift):
    def push_right(action, logged_action):
        return (action - 0.5).square().mean((-2, -1))

    policy = mbrl.train_offline(drift, algo="bc", updates=200, actor_loss=push_right)
    assert policy.act(POINTS) == pytest.approx(np.full((4, 1), 0.5), abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "bc", "critic_loss": huber}, "no use for critic_loss"),
        ({"alpha": 1, "actor_network": Residual(1, 1)}, "Give the class itself"),
        ({"alpha": 1, "critic_loss": lambda q: q}, "TypeError"),
        ({"algo": "research.mine:Missing"}, "Cannot import"),
        ({"algo": "research.mine:Residual"}, "subclass"),
        ({"algo": WithTorchAdam, "select": False}, "Use sizes.optimiser"),
    ],
)
def test_code_that_cannot_work_is_named(drift, tmp_path, settings, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.train_offline(drift, tmp_path / "policy", updates=10, **settings)
    assert not (tmp_path / "policy").exists()


def test_a_candidate_that_diverges_is_dropped_and_an_own_controller_wins(drift, drift_model, tmp_path):
    policy = mbrl.train_offline(drift, tmp_path / "policy", dynamics=drift_model, config=Gains(factors=(1e9, 1.0)))

    rows = {row["name"]: row for row in policy.metrics["candidates"]}
    assert policy.metrics["chosen"] == "gain times 1"
    assert (rows["gain times 1e+09"]["diverged"], rows["gain times 1e+09"]["path"]) == (True, None)
    assert "Dropped gain times 1e+09" in policy.summary()
    assert mbrl.load_policy(tmp_path / "policy").act([0.1]) == pytest.approx([-0.3])


def test_cloning_is_kept_when_every_rival_diverges(drift, drift_model):
    policy = mbrl.train_offline(drift, dynamics=drift_model, config=Gains(factors=(1e9,), updates=50))
    assert policy.metrics["algo"] == "bc"
    with pytest.raises(mbrl.MbrlError, match="diverged"):
        mbrl.train_offline(drift, config=Gains(factors=(1e9,), updates=50, select=False))


def test_an_own_algorithm_can_race(drift, drift_model):
    policy = mbrl.train_offline(
        drift, dynamics=drift_model, algo="auto", algos=["iql", "research.mine:Gains"], updates=20
    )
    assert policy.metrics["chosen"] == "gain times 1"


def test_callbacks_see_each_candidate_s_losses_and_change_nothing(drift, drift_model):
    seen = []

    def watch(step, values):
        seen.append((step, values))
        torch.rand(1)

    plain, watched = (mbrl.train_offline(drift, dynamics=drift_model, updates=100, callbacks=c) for c in ([], [watch]))
    last = {name: step for step, values in seen for name in values}
    for row in watched.metrics["candidates"]:
        assert last[f"{Path(row['path']).name}/{'actor' if 'alpha' in row['name'] else 'cloning'}_loss"] == 100
    assert plain.metrics["candidates"] == watched.metrics["candidates"]


def test_callbacks_follow_a_fit_and_an_online_run(drift):
    fit, online = set(), set()
    mbrl.fit_dynamics(drift, updates=50, callbacks=[lambda _, values: fit.update(values)])
    mbrl.train_online(
        DriftEnv(), algo="td3", steps=200, updates_per_step=0.2, callbacks=[lambda _, v: online.update(v)]
    )
    assert fit
    assert {"episode_return", "critic_loss"} <= online


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": Greedy},
        {"algo": Greedy, "model": "mlp"},
        {"algo": "sac", "actor_network": Residual, "critic_network": Residual, "critic_loss": huber},
    ],
)
def test_own_code_learns_online(settings, tmp_path):
    mbrl.train_online(DriftEnv(), tmp_path / "policy", steps=500, updates_per_step=3, discount=0.9, **settings)
    assert steers_home(mbrl.load_policy(tmp_path / "policy"))
