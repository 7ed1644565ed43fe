"""What a run keeps of each candidate."""

import gymnasium
import numpy as np
import pytest

import mbrl
from logs import DriftEnv

POINTS = np.float32([[-0.8], [-0.3], [0.3], [0.8]])


def test_every_candidate_is_a_loadable_policy(drift, drift_model, tmp_path):
    policy = mbrl.train_offline(drift, tmp_path / "run", dynamics=drift_model, updates=200)
    (tmp_path / "run").rename(tmp_path / "moved")
    actions = {}
    for row in policy.metrics["candidates"]:
        actions[row["name"]] = mbrl.load_policy(tmp_path / "moved" / row["path"]).act(POINTS)
        assert (actions[row["name"]] == policy.candidates[row["name"]].act(POINTS)).all()
    assert (actions[policy.metrics["chosen"]] == policy.act(POINTS)).all()
    assert len({each.tobytes() for each in actions.values()}) == len(actions) >= 5
    assert list(mbrl.load_policy(tmp_path / "moved").candidates) == list(actions)


def test_updates_are_the_chosen_candidate_s(drift, drift_model):
    policy = mbrl.train_offline(drift, dynamics=drift_model, algo="auto", updates=200)
    rows = {row["name"]: row for row in policy.metrics["candidates"]}
    assert (
        policy.metrics["updates"]
        == rows[policy.metrics["chosen"]]["updates"]
        > min(r["updates"] for r in rows.values())
    )


def test_true_curves_are_true_and_decide_nothing(drift, drift_model):
    def upside_down():
        return gymnasium.wrappers.TransformReward(DriftEnv(), np.negative)

    plain, tested = (mbrl.train_offline(drift, dynamics=drift_model, updates=200, env=e) for e in (None, upside_down()))
    assert tested.metrics["verdict"] == plain.metrics["verdict"]
    for row in tested.metrics["candidates"]:
        candidate = tested.candidates[row["name"]]
        assert (candidate.act(POINTS) == plain.candidates[row["name"]].act(POINTS)).all()
        assert row["true_curve"]["updates"] == list(range(20, 201, 20))
        assert row["real_return"] == pytest.approx(
            mbrl.evaluate(candidate, upside_down(), episodes=10).mean_return, 1e-4
        )
    assert not max(tested.metrics["candidates"], key=lambda row: row["real_return"])["chosen"]


def test_an_environment_that_does_not_match_is_refused_before_any_work(drift):
    with pytest.raises(mbrl.MbrlError, match="does not match"):
        mbrl.train_offline(drift, env="Pendulum-v1")
    with pytest.raises(mbrl.MbrlError, match="without --env"):
        mbrl.train_offline(drift, eval_episodes=3)
