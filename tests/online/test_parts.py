"""Equations and replay, against exact values."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.algorithms.ddpg_parts import ddpg_actor_loss, straight_through_tanh
from mbrl.online.rollouts import RestingValues, recombined
from mbrl.replay.buffer import ReplayBuffer
from mbrl.replay.rewards import RewardScaler, returns_to_go
from mbrl.replay.transitions import Batch


def numbered(first, stop):
    numbers = torch.arange(first, stop).float()
    return Batch(numbers[:, None], numbers[:, None], numbers, numbers[:, None], numbers)


def test_ddpg_actor_loss():
    q, before_tanh = torch.tensor([1.0, 3.0], requires_grad=True), torch.tensor([[4.0, 1.0], [0.0, -4.0]])
    loss = ddpg_actor_loss(q, before_tanh, saturation_penalty=0.25)
    loss.backward()
    assert loss.item() == -2 + 0.25 * 2
    assert q.grad.tolist() == [-0.5, -0.5]


def test_a_saturated_action_keeps_its_gradient():
    before_tanh = torch.tensor([20.0], requires_grad=True)
    action = straight_through_tanh(before_tanh)
    action.backward()
    assert (action.item(), before_tanh.grad.item()) == (1, 1)


@given(st.integers(1, 9), st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_a_ring_holds_exactly_its_newest_rows(capacity, sizes):
    rings, total = ReplayBuffer(numbered(0, 1), [3, capacity, 2], torch.device("cpu")), 0
    for size in sizes:
        rings.add(1, numbered(total, total + size))
        total += size
    rings.mix([1, 1, 1])
    torch.manual_seed(0)
    assert set(rings.sample(500).reward.tolist()) == set(range(max(0, total - capacity), total))


def test_rings_are_drawn_in_their_shares():
    rings = ReplayBuffer(numbered(0, 1), [1, 0, 100], torch.device("cpu"))
    rings.add(0, numbered(-1, 0))
    rings.add(2, numbered(0, 50))
    assert rings.mix([1, 5, 3]) == [0.25, 0, 0.75]
    torch.manual_seed(0)
    assert (rings.sample(10_000).reward < 0).float().mean() == pytest.approx(0.25, abs=0.015)


def test_recombined_starts_join_the_columns_of_two_states():
    starts = recombined(torch.arange(4.0)[:, None].expand(4, 2), share=0.5)
    assert starts.tolist() == [[0, 0], [1, 1], [2, 1], [3, 2]]


def test_only_a_column_that_mostly_rests_is_snapped_to_its_resting_value():
    data = mbrl.collect("Pendulum-v1", steps=100)
    data.observations[:, 0] = np.where(np.arange(100) < 10, 9.0, 5.0)
    resting = RestingValues.of(data, torch.device("cpu"))
    near = resting.value + torch.tensor([[1.5, 1e-3, 1e-3], [2.5, 0, 0]])
    assert resting.snap(near)[:, 0].tolist() == [5, 7.5]
    assert torch.equal(resting.snap(near)[:, 1:], near[:, 1:])


@given(st.floats(-50, 50), st.floats(0.1, 10))
def test_reward_units_move_every_value_alike_when_episodes_terminate(offset, scale):
    data = mbrl.collect("CartPole-v1", steps=100)
    rows, plain, units = slice(data.episode_stops[-2]), RewardScaler(0.9), RewardScaler(0.9, offset, scale)
    before, after = (returns_to_go(each.of_dataset(data), data, 0.9)[rows] for each in (plain, units))
    factor, shift = plain.conversion(units)
    assert before[0] == pytest.approx((1 - 0.9 ** data.episode_lengths[0]) / 0.1)
    np.testing.assert_allclose(after, factor * before + shift, rtol=1e-4, atol=1e-2)
