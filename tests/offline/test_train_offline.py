import msgspec
import numpy as np
import pytest
import torch

import mbrl
from helpers import refusal, run, run_json, shared
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.offline import budget
from mbrl.runs.files import hashes_in
from mbrl_datasets.metadata import numbered_spaces
from mbrl_datasets.storage import write_dataset

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def pushes_towards_zero(policy, encode=lambda position: position, centre=0.0, radius=1.0):
    left, right = (policy.act(encode(np.float32([[-0.6], [0.6]])))[:, 0] - centre) / radius
    return left > 0.5 and right < -0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("file", "least"),
    [
        ("d3rlpy-1x/pendulum_v1.1.0.h5", -170),
        ("d3rlpy-1x/pendulum_random_v1.1.0.h5", -185),
        ("stable-baselines/expert_pendulum.npz", -180),
    ],
)
def test_the_defaults_control_a_pendulum_from_any_log(file, least, device):
    policy = mbrl.train_offline(shared(file), device=device)

    assert mbrl.evaluate(policy, "Pendulum-v1", episodes=100, seed=1000).mean_return >= least


def test_units_offsets_constant_columns_and_lopsided_bounds_do_not_matter(drift, changed):
    def encode(position):
        return np.hstack([300 + position / 50, np.full_like(position, 7)])

    plant = changed(
        numbered_spaces(2, (0.0,), (100.0,)),
        observations=encode(drift.observations),
        next_observations=encode(drift.next_observations),
        actions=50 + 50 * drift.actions,
        rewards=1e6 + 1e4 * drift.rewards,
    )
    policy = mbrl.train_offline(plant, updates=400)

    assert policy.metrics["algo"] == "td3bc"
    assert pushes_towards_zero(policy, encode, 50, 50)


def test_a_reward_for_staying_alive_is_learned_from_terminations(ledge):
    policy = mbrl.train_offline(ledge, alpha=160, updates=600)

    assert policy.act([-0.95])[0] > 0.3 > -0.3 > policy.act([0.95])[0]


def test_cloning_is_kept_when_the_model_knows_nothing(drift, changed):
    shuffled = np.random.default_rng(0).permutation(drift.observations)
    noise = changed(observations=shuffled, next_observations=np.roll(shuffled, -1, 0))
    metrics = mbrl.train_offline(noise, updates=50).metrics

    assert [row["name"] for row in metrics["candidates"]] == ["cloning"]
    assert "cannot be trusted" in metrics["verdict"]


def test_cloning_is_kept_when_actions_make_no_difference(drift, changed):
    idle = changed(actions=np.random.default_rng(1).permutation(drift.actions))
    metrics = mbrl.train_offline(idle, updates=200).metrics

    assert metrics["chosen"] == "cloning"
    assert metrics["verdict"].startswith("Kept cloning")


def test_the_command_writes_the_same_bytes_and_knows_when_it_is_done(drift, drift_model, tmp_path):
    write_dataset(drift, tmp_path / "d.h5")
    drift_model.save(tmp_path / "model")
    command = ["train-offline", "d.h5", "--dynamics", "model", "--updates", 300, "--out"]
    metrics = run_json(*command, "first", cwd=tmp_path)
    printed = run(*command, "second", cwd=tmp_path)

    assert metrics["updates"] == 300 and metrics["updates_per_second"] > 0
    assert [row["name"] for row in metrics["candidates"] if row["chosen"]] == [metrics["chosen"]]
    assert "about" in printed.stderr and "<- chosen" in printed.stdout and "Next: mbrl" in printed.stdout
    assert hashes_in(tmp_path / "first") == hashes_in(tmp_path / "second")
    assert "up to date" in run(*command, "first", cwd=tmp_path).stderr
    assert pushes_towards_zero(mbrl.load_policy(tmp_path / "first"))


@pytest.mark.parametrize("settings", [{"alpha": 2.5}, {"preset": "paper"}])
def test_one_candidate_needs_no_model(drift, settings, monkeypatch):
    monkeypatch.delattr("mbrl.api.train_offline.fit_model")
    metrics = mbrl.train_offline(drift, updates=10, **settings).metrics

    assert [row["name"] for row in metrics["candidates"]] == ["td3bc alpha=2.5"]


def test_the_paper_preset_is_the_published_recipe():
    published = {"hidden": [256, 256], "batch_size": 256, "learning_rate": 3e-4, "discount": 0.99, "tau": 0.005}
    published |= {"updates": 10**6, "alpha": 2.5, "n_step": 1, "critic_rate_factor": 1, "saturation_penalty": 0}

    assert published.items() <= TRAIN_OFFLINE.resolve(preset="paper").as_dict().items()


def test_stacked_seeds_differ(drift, drift_model):
    rows = mbrl.train_offline(drift, dynamics=drift_model, alpha=10, seeds=3, updates=40).metrics["candidates"]

    assert len({row["estimated_return"] for row in rows if row["name"].startswith("td3bc alpha=10 #")}) == 3


def test_auto_drops_the_losers_early(drift, drift_model):
    policy = mbrl.train_offline(drift, dynamics=drift_model, algo="auto", updates=300)
    rows = policy.metrics["candidates"]

    assert len({row["name"].split()[0] for row in rows if row.get("dropped")}) == 2
    assert {row["updates"] for row in rows if row.get("dropped")} == {90}
    assert pushes_towards_zero(policy)


def test_default_updates_of_all_learners_are_capped_together(drift, drift_model, monkeypatch):
    monkeypatch.setattr("mbrl.api.train_offline.fit_model", lambda *_: drift_model)
    monkeypatch.setattr(budget, "reference_seconds", lambda trainee: 9.0 * trainee.spec.sizes.updates)

    assert mbrl.train_offline(drift).metrics["updates"] == 50


def test_a_model_that_errs_cannot_vouch_for_actions_that_a_narrow_log_never_tried(drift, drift_model, changed):
    poor = drift_model.subset(range(drift_model.members))
    poor.trust = msgspec.structs.replace(poor.trust, one_step_nmse=0.04)
    narrow = changed(actions=drift.actions / 100)
    policies = {"still": lambda x: 0 * x, "homing": lambda x: np.clip(-5 * x, -1, 1)}

    assert mbrl.compare(policies, dataset=drift, dynamics=poor, fqe=False).chosen == "homing"
    assert mbrl.compare(policies, dataset=narrow, dynamics=poor, fqe=False).chosen == "still"


def test_minutes_set_the_updates_from_the_measured_pace(drift, monkeypatch):
    monkeypatch.setattr(budget, "measured_seconds", lambda trainee: 60.0 * trainee.spec.sizes.updates)

    assert 80 <= mbrl.train_offline(drift, alpha=1, minutes=100).metrics["updates"] <= 90


def test_default_updates_are_capped(drift, monkeypatch):
    monkeypatch.setattr(budget, "reference_seconds", lambda trainee: 9.0 * trainee.spec.sizes.updates)

    assert mbrl.train_offline(drift, alpha=1).metrics["updates"] == 100


def test_a_short_run_says_that_it_was_still_improving(drift, drift_model):
    policy = mbrl.train_offline(
        drift, dynamics=drift_model, alpha=160, updates=200, learning_rate=2e-4, rate_decay=False
    )

    assert "still improving" in policy.summary()


def test_the_best_episodes_are_cloned_alone(drift, changed):
    is_good = np.repeat(np.arange(150) % 3 == 0, 30)
    mixed = changed(actions=np.float32(np.where(is_good, 0.6, -0.6))[:, None], rewards=np.float32(is_good))
    actions = [mbrl.train_offline(mixed, algo="bc", best_fraction=share, updates=200).act([0])[0] for share in (1, 0.3)]

    assert actions == pytest.approx([-0.2, 0.6], abs=0.12)


def test_discrete_actions_are_cloned_and_otherwise_refused(tmp_path):
    file = shared("d3rlpy-1x/cartpole_v1.1.0.h5")

    assert "discrete" in refusal("train-offline", file, "--out", tmp_path / "policy")
    assert mbrl.evaluate(mbrl.train_offline(file, algo="bc"), "CartPole-v1", episodes=10).mean_return > 63


@pytest.mark.parametrize(
    ("rewards", "settings", "message"),
    [
        (None, {}, "no reward"),
        (np.full(4500, 2, np.float32), {}, "constant reward"),
        (np.arange(4500, dtype=np.float32), {"alpha": 1, "learning_rate": 1e20, "critic_norm": "none"}, "diverged"),
    ],
)
def test_a_run_that_cannot_learn_leaves_nothing(changed, tmp_path, rewards, settings, message):
    with pytest.raises(mbrl.MbrlError, match=message):
        mbrl.train_offline(changed(rewards=rewards), tmp_path / "policy", **settings)

    assert not list(tmp_path.iterdir())
