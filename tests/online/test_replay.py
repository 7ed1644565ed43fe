"""n-step windows, priorities, blends and hindsight: exact values and distributions."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mbrl.algorithms.values import critic_loss, replay_loss
from mbrl.collection.episodes import Episode
from mbrl.collection.recordings import to_dataset
from mbrl.config.online import DDPGConfig
from mbrl.online.experience import Experience
from mbrl.online.replay import REAL, OnlineReplay
from mbrl.online.scales import Scales
from mbrl.replay.blending import Blender, blend_distance, symmetric_beta
from mbrl.replay.buffer import ReplayBuffer
from mbrl.replay.hindsight import Hindsight
from mbrl.replay.priorities import Priorities
from mbrl_datasets.metadata import Metadata, numbered_spaces
from online.test_parts import numbered

CPU = torch.device("cpu")
METADATA = Metadata(spaces=numbered_spaces(2, (-1.0,), (1.0,)))


def stretch(index, first, stop, length, terminates=False):
    """Steps of an episode whose observation is (episode, step), and whose reward is step + 1."""
    steps, ends = np.arange(first, stop + 1, dtype=np.float32), stop == length
    return Episode(
        index=index,
        rewards=steps[1:].astype(float),
        terminated=ends and terminates,
        truncated=ends and not terminates,
        observations=np.column_stack([np.full_like(steps, index), steps]),
        actions=np.zeros((stop - first, 1), np.float32),
    )


def filled_memory(episodes, stride, **settings):
    """Fed a few steps at a time, as a run does."""
    config = DDPGConfig(normalise_observations=False, normalise_rewards=False, **settings)
    steps = sum(length for length, _ in episodes)
    experience, scales = Experience(METADATA, [], steps), Scales(config, METADATA.spaces, discount=0.5)
    plan = SimpleNamespace(steps=steps, sizes=SimpleNamespace(actions=1, hidden=(4,)))
    memory = OnlineReplay(config, plan, experience, scales, CPU)
    for index, (length, terminates) in enumerate(episodes):
        shown = length - (index == len(episodes) - 1)  # the last is still in progress
        for first in range(0, shown, stride):
            experience.add(stretch(index, first, min(first + stride, shown), length, terminates))
            memory.absorb(None)
    memory.prepare(1, 0.0)
    return memory


EPISODES = st.lists(st.tuples(st.integers(2, 12), st.booleans()), min_size=1, max_size=8)


@given(EPISODES, st.integers(1, 5), st.integers(1, 5), st.integers(1, 30))
def test_windows_stop_at_episode_ends_and_at_the_newest_step(episodes, stride, n_step, capacity):
    buffer = filled_memory(episodes, stride, n_step=n_step, replay_size=capacity).buffer
    rows = buffer.unpack(buffer.table[: buffer.size(REAL)])
    expected = {}
    for index, (length, terminates) in enumerate(episodes):
        known = length - (index == len(episodes) - 1)
        for step in range(known):
            stop = min(step + n_step, known)
            reward = sum(0.5 ** (later - step) * (later + 1) for later in range(step, stop))
            expected[index, step] = (
                [index, stop],
                reward,
                0 if terminates and stop == length else 0.5 ** (stop - step),
            )
    found = zip(rows.features.tolist(), rows.next_features.tolist(), rows.reward, rows.discount, strict=True)
    assert {tuple(row[0]): row[1:] for row in found} == dict(list(expected.items())[-capacity:])


@given(EPISODES, st.integers(1, 5), st.integers(1, 30))
def test_a_successor_is_the_next_step_of_the_same_episode_or_the_row_itself(episodes, stride, capacity):
    buffer = filled_memory(episodes, stride, continuous_transition=True, replay_size=capacity).buffer
    torch.manual_seed(0)
    draw = buffer.draw(300)
    first, second = (
        buffer.unpack(buffer.rows(each)).features.long().tolist() for each in (draw, buffer.following(draw))
    )
    for (index, step), successor in zip(first, second, strict=True):
        last = episodes[index][0] - 1 - (index == len(episodes) - 1)
        assert successor == [index, min(step + 1, last)]


def test_a_blend_lies_on_the_line_between_two_steps_with_a_fractional_discount():
    memory = filled_memory([(2, True), (2, False)], 1, continuous_transition=True)
    torch.manual_seed(0)
    batch = memory.sample(3000)
    inner = (batch.features[:, 0] == 0) & (batch.features[:, 1] < 1)
    share = batch.features[inner, 1]
    assert stats.kstest(share, "uniform").pvalue > 0.01
    torch.testing.assert_close(batch.reward[inner], 1 + share)
    torch.testing.assert_close(batch.next_features[inner, 1], 1 + share)
    torch.testing.assert_close(batch.discount[inner], 0.5 * (1 - share))
    assert {tuple(row) for row in batch.features[~inner].tolist()} == {(0, 1), (1, 0)}


@pytest.mark.parametrize("beta", [1.0, 0.3, 1e-6])
def test_shares_follow_the_beta_distribution_however_small_beta_is(beta):
    torch.manual_seed(0)
    shares = symmetric_beta(torch.tensor(beta), 20_000)
    for point in (0.01, 0.3, 0.7, 0.99):
        assert (shares < point).float().mean() == pytest.approx(stats.beta.cdf(point, beta, beta), abs=0.015)


def test_blend_distance():
    blend, first, second = torch.tensor([[[2.0, 0]], [[0, 4]], [[4, 0]]])
    assert blend_distance(blend, first, second, torch.tensor([[0.25]])) == (1 + 9) / 2


@pytest.mark.parametrize(("tolerance", "falls"), [(1e-12, True), (1e3, False)])
def test_beta_falls_only_while_blends_are_too_far_from_real_steps(tolerance, falls):
    torch.manual_seed(0)
    blender = Blender(filled_memory([(12, False)], 1, continuous_transition=True).buffer, (32,), tolerance)
    for _ in range(20):
        blender.sample(64)
    assert blender.log_beta < -0.005 if falls else blender.log_beta == 0


def prioritised(errors, alpha=0.5, beta=0.4, capacity=None):
    capacities = [0, capacity or len(errors)]
    buffer = ReplayBuffer(numbered(0, 1), capacities, CPU, Priorities(capacities, alpha, beta))
    buffer.add(1, numbered(0, len(errors)))
    buffer.mix([0, 1])
    leaves = buffer.priorities.leaves + torch.arange(len(errors))
    buffer.priorities.weigh(leaves, torch.tensor(len(errors)), torch.tensor(errors))
    return buffer


def shares(buffer, count):
    torch.manual_seed(0)
    return np.bincount(buffer.sample(50_000).reward.long(), minlength=count) / 50_000


@given(st.lists(st.floats(0, 100, width=32), min_size=1, max_size=70), st.integers(0, 100))
def test_rows_are_drawn_in_proportion_to_their_priorities(errors, spare):
    priorities = (np.array(errors) + 2.0**-23) ** 0.5
    found = shares(prioritised(errors, capacity=len(errors) + spare), len(errors))
    np.testing.assert_allclose(found, priorities / priorities.sum(), atol=0.01)


def test_the_loss_is_weighted_and_twins_errors_do_not_cancel():
    buffer = prioritised([1.0, 16.0], beta=0.5)
    torch.manual_seed(0)
    batch = buffer.sample(50)
    is_rare = batch.reward == 0
    errors = torch.where(is_rare, 9.0, 1.0)
    loss = replay_loss(critic_loss, batch, torch.stack([errors, -errors])[:, None], torch.zeros(50))
    # P is 1/5 and 4/5, so the weights are 1 and 1/2.
    assert loss.item() == pytest.approx(2 * torch.where(is_rare, 81, 0.5).mean().item())
    np.testing.assert_allclose(shares(buffer, 2), [0.75, 0.25], atol=0.01)


def test_a_new_row_gets_the_highest_priority_and_a_rewritten_one_keeps_its_own():
    buffer = prioritised([16.0, 1.0, 4.0])
    buffer.add(1, numbered(2, 4), first=2)  # 3 replaces 0
    np.testing.assert_allclose(shares(buffer, 4), np.array([0, 1, 2, 4]) / 7, atol=0.01)


def goal_data(*episodes):
    """The second column counts the steps, and is the achieved goal. The first is the desired one."""
    return to_dataset([stretch(-1, 0, length, length, terminates) for length, terminates in episodes], METADATA)


def nearness(achieved, desired):
    return -np.abs(achieved - desired)[:, 0]


def test_goals_are_uniform_over_the_outcomes_from_the_step_on():
    data, hindsight = goal_data((5, False), (9, False)), Hindsight(slice(1, 2), slice(0, 1), nearness)
    torch.manual_seed(0)
    new = hindsight.relabelled(data, np.full(9000, 2), length=1)
    goals = new.observations[:, 0]
    np.testing.assert_allclose(np.bincount(goals.astype(int)) / 9000, [0, 0, 0, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
    assert (new.next_observations[:, 0] == goals).all() and (new.rewards == 3 - goals).all()
    assert not new.terminals.any()
    assert (data.observations[:, 0] == -1).all()


def test_a_relabelled_window_keeps_one_goal_and_stays_in_its_episode():
    new = Hindsight(slice(1, 2), slice(0, 1), nearness).relabelled(
        goal_data((5, False), (9, True)), np.array([3, 5]), 3
    )
    assert new.observations[:, 1].tolist() == [3, 4, 0, 1, 2] and new.episode_lengths.tolist() == [2, 3]
    assert len(set(new.observations[:2, 0])) == len(set(new.observations[2:, 0])) == 1


def test_a_new_goal_ends_the_episode_where_it_is_reached_and_failures_stay():
    hindsight = Hindsight(slice(1, 2), slice(0, 1), nearness, lambda *goals: nearness(*goals) == 0)
    torch.manual_seed(0)
    new = hindsight.relabelled(goal_data((3, False)), np.zeros(50, int), 1)
    assert (new.terminals == (new.rewards == 0)).all() and 0 < new.terminals.sum() < 50

    class Elsewhere(Hindsight):
        def choose_goals(self, dataset, rows, stops):
            return np.full((len(rows), 1), 50, np.float32)

    data = goal_data((3, True), (3, True))
    data.observations[3:, 0] = 3  # the second episode ends at its goal, and the first fails
    assert Elsewhere(**vars(hindsight)).relabelled(data, np.array([2, 5]), 1).terminals.tolist() == [True, False]


def test_stretches_of_several_copies_join_into_whole_episodes():
    experience = Experience(METADATA, [], 9)
    for index, first, stop in [(0, 0, 2), (1, 0, 2), (0, 2, 4), (2, 0, 1), (1, 2, 4)]:
        experience.add(stretch(index, first, stop, 4, terminates=index == 1))
    data = experience.whole_episodes()
    assert data.observations.tolist() == [[index, step] for index in (0, 1) for step in range(4)] + [[2, 0]]
    assert [np.flatnonzero(flags).tolist() for flags in (data.timeouts, data.terminals, data.unfinished)] == [
        [3],
        [7],
        [8],
    ]
