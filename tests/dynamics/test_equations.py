"""Losses, splits and intervals against values worked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dynamics.systems import dataset_of
from mbrl.dynamics.core import pooling
from mbrl.dynamics.holdout import hold_out
from mbrl.dynamics.objectives import laplace_loss, outcome_loss, state_loss
from mbrl.dynamics.ode import integrate
from mbrl.dynamics.trust import trusted_horizon
from mbrl.dynamics.uncertainty import Z90, interval_sizes
from mbrl.dynamics.windows import logged_window, room


def counting(lengths, **options):
    """Observations that count the rows, in episodes of these lengths."""
    rows = np.arange(sum(lengths))
    ends = np.isin(rows + 1, np.cumsum(lengths))
    return dataset_of(np.c_[rows, -rows], 10 * rows, np.c_[rows + 1, -rows - 1], ends, **options)


def test_state_loss_is_quadratic_then_linear():
    assert state_loss(torch.tensor([0.5, -3.0]), torch.zeros(2)).tolist() == [0.125, 2.5]


def test_outcomes_use_squared_error_and_cross_entropy():
    reward, termination = outcome_loss(*torch.tensor([[0.0], [math.log(3)], [10.0], [1.0]]))
    assert reward.item() == 100
    assert termination.item() == pytest.approx(-math.log(0.75))


def test_laplace_loss():
    assert laplace_loss(torch.tensor(math.log(2)), torch.tensor(3.0)).item() == pytest.approx(1.5 + math.log(2))


@pytest.mark.parametrize(("solver", "expected"), [("euler", 0), ("midpoint", 0.5), ("rk4", 0.375), ("dopri5", 0.3679)])
def test_solvers_on_exponential_decay(solver, expected):
    assert integrate(torch.neg, torch.ones(1), 1.0, solver).item() == pytest.approx(expected, abs=2e-3)


def test_pooling_doubles_its_spans():
    assert (pooling(6) @ torch.tensor([6.0, 5, 4, 3, 2, 1])).tolist() == [1, 2, 3.5, 5.5]


def test_trusted_horizon():
    assert trusted_horizon([0.1, 0.2, 0.9, 2], [1, 1, 1, 1]) == 2
    assert trusted_horizon([0.9, 0.2, 0.2, 0.2], [1, 1, 1, 1]) == 4  # sensor noise hides the first step
    assert trusted_horizon([1, 1, 1, 0.1], [1, 1, 1, 1]) == 0  # luck


def test_intervals_use_the_members_spread_before_noise():
    errors, ones = Z90 * torch.tensor([[5.0, 1.0]]).repeat(20, 1), torch.ones(20, 2)
    share, noise = interval_sizes(errors, torch.tensor([9.0, 4.0]) * ones, ones)
    assert share.tolist() == pytest.approx([1, 0.25])
    assert noise.tolist() == pytest.approx([4, 0])


def test_room_stops_at_episode_ends_and_forbidden_rows():
    assert room(counting([3, 4]), np.arange(7) != 5).tolist() == [3, 2, 1, 2, 1, 0, 1]


def test_windows_stay_inside_their_episode():
    dataset = counting([3, 4], observation_roles=("state", "context"))
    observations, actions, upcoming = logged_window(dataset, np.array([4]), history=2, steps=4)
    assert observations[0, :, 0].tolist() == [3, 3, 4]
    assert actions.nan_to_num(-1).flatten().tolist() == [-1, 30]
    assert upcoming.flatten().tolist() == [-5, -6, -7, -7]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=30).filter(lambda rows: sum(rows) >= 20), st.integers(0, 99))
def test_holdout_leaves_rows_on_both_sides(lengths, seed):
    dataset = counting(lengths)
    held, by_episode = hold_out(dataset, None, seed)
    assert 2 <= held.sum() <= len(held) / 2
    if by_episode:
        assert (held == np.repeat(held[dataset.episode_starts], lengths)).all()


def test_one_long_log_is_held_out_in_several_blocks():
    held, by_episode = hold_out(counting([1000]), None, 0)
    assert (by_episode, held.sum(), (np.diff(held.astype(int)) == 1).sum()) == (False, 200, 4)
