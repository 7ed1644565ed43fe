import numpy as np
import pytest
import torch

import mbrl
from mbrl.dynamics.trust import ranking_members


def filled(trainee):
    torch.manual_seed(0)
    trainee.prepare(0)
    return trainee.learner.replay


def test_rollouts_follow_the_real_system_in_the_learners_units(build):
    trainee = build("mopo", real_share=0.0, batch_size=256)
    batch, _ = filled(trainee).sample(None)
    task, scale = trainee.task, trainee.features.observation_scale
    cos, sin, speed = scale.restore(batch.features).unbind(-1)
    torque = trainee.features.action_scale.restore(batch.action)[..., 0]

    reward = -(torch.atan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
    next_speed = (speed + 0.75 * sin + 0.15 * torque).clamp(-8, 8)
    assert (batch.reward / task.rewards.scale + task.rewards.offset - reward).abs().mean() < 0.2
    assert (scale.restore(batch.next_features)[..., 2] - next_speed).abs().mean() < 0.03
    assert (batch.discount == task.sizes.discount).all()


def test_the_members_kept_for_checking_play_no_part(build, random_log_model):
    broken = random_log_model.subset(range(random_log_model.members))
    for parameter in broken.network.family.parameters():
        parameter.data[len(ranking_members(broken)) :] = torch.nan
    assert torch.equal(filled(build("mobile", model=broken)).table, filled(build("mobile")).table)


def test_the_ring_keeps_only_the_latest_rounds(build):
    trainee = build("mopo", rollout_starts=4, horizon=2, rollout_rounds=2, rollout_every=10)
    first_round = filled(trainee).table[:, :8].clone()
    trainee.prepare(5)
    trainee.prepare(10)
    assert torch.equal(trainee.learner.replay.table[:, :8], first_round)
    trainee.prepare(20)
    assert not torch.equal(trainee.learner.replay.table[:, :8], first_round)
    assert trainee.learner.replay.table.shape[1] == 16


def test_terminated_rows_end_their_rollout_and_are_never_drawn_as_blanks(build):
    dataset = mbrl.collect("InvertedPendulum-v5", steps=2000)
    trainee = build("mopo", dataset, mbrl.fit_dynamics(dataset, device="cpu"), real_share=0.0, batch_size=512)
    replay = filled(trainee)
    batch, _ = replay.sample(None)
    assert (replay.written < 0.9 * replay.config.rollout_starts * replay.config.horizon).all()
    assert np.isclose((batch.discount == 0).float().mean(), dataset.terminals.mean(), atol=0.15)
    assert batch.features.abs().sum(-1).all()


def test_a_single_model_and_an_oversized_replay_are_refused(build, random_log_model):
    with pytest.raises(mbrl.MbrlError, match="has one member"):
        build("mopo", model=random_log_model.subset([0]))
    with pytest.raises(mbrl.MbrlError, match="Lower rollout_starts"):
        build("mobile", rollout_starts=1_000_000, horizon=1000)
