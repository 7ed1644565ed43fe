"""Every equation against values worked out by hand."""

from math import e, log, pi, tanh

import pytest
import torch
from pytest import approx
from torch import tensor

from mbrl.algorithms.bc import cloning_loss, discrete_cloning_loss
from mbrl.algorithms.cql import conservative_loss
from mbrl.algorithms.fqe import value_limits
from mbrl.algorithms.iql import expectile_loss
from mbrl.algorithms.mobile import bellman_inconsistency
from mbrl.algorithms.rebrac import penalised_value, rebrac_actor_loss
from mbrl.algorithms.rollouts import penalised_reward
from mbrl.algorithms.sac_parts import soft_value, temperature_loss
from mbrl.algorithms.td3bc import td3bc_actor_loss
from mbrl.algorithms.values import advantage_weights, critic_loss, smoothed_action, td_target, weighted_likelihood_loss
from mbrl.nets.gaussian import GaussianActor, squashed_sample

LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)


def leaf(values):
    return tensor(values, requires_grad=True)


def test_td_target_stops_at_a_termination_and_carries_no_gradient():
    target = td_target(tensor([1.0, -2.0]), tensor([0.5, 0.0]), leaf([4.0, 100.0]))
    assert target.tolist() == [3.0, -2.0]
    assert not target.requires_grad


def test_critic_loss_sums_twins_and_keeps_members_apart():
    q = tensor([[[1.0, 3.0], [0.0, 0.0]], [[2.0, 2.0], [0.0, 4.0]]])  # [twin, member, row]
    assert critic_loss(q, tensor([0.0, 2.0])).tolist() == [1 + 2, 2 + 2]


def test_smoothing_clips_the_noise_and_then_the_action():
    assert smoothed_action(tensor([0.0, 0.75, -0.25]), tensor([2.0, 0.5, -0.25]), 0.5).tolist() == [0.5, 1.0, -0.5]


def test_cloning_averages_over_rows_and_actions():
    assert cloning_loss(tensor([[[1.0, 0.0], [0.0, -3.0]]]), torch.zeros(2, 2)).tolist() == [10 / 4]


def test_discrete_cloning_is_the_cross_entropy():
    logits = tensor([[[0.0, log(3)], [0.0, 0.0]]])
    assert discrete_cloning_loss(logits, tensor([[[1.0], [0.0]]])).item() == approx((log(4 / 3) + log(2)) / 2)


def test_td3bc_holds_lambda_constant():
    q = leaf([-2.0, 6.0])  # λ = 2 / 4
    loss = td3bc_actor_loss(q, tensor([[1.0, 1.0], [0.0, 2.0]]), torch.zeros(2, 2), tensor(2.0))
    loss.backward()
    assert loss.item() == 6 / 4 - 0.5 * 2
    assert q.grad.tolist() == [-0.25, -0.25]


def test_rebrac_sums_its_penalties_over_actions():
    action, q = tensor([[1.0, 1.0], [0.0, 2.0]]), leaf([-2.0, 6.0])
    assert penalised_value(q, action, torch.zeros(2, 2), 0.5).tolist() == [-3.0, 4.0]
    loss = rebrac_actor_loss(q, action, torch.zeros(2, 2), tensor(0.25))
    loss.backward()
    assert loss.item() == 0.25 * 3 - 2 / 4
    assert q.grad.tolist() == [-0.125, -0.125]


def test_expectile_loss_weighs_underestimates_more():
    assert expectile_loss(tensor([[2.0, -4.0], [-2.0, 4.0]]), 0.75).tolist() == [(3 + 4) / 2, (1 + 12) / 2]


def test_advantage_weights_are_capped_and_carry_no_gradient():
    weights = advantage_weights(leaf([0.0, -0.5, 1000.0]), 2.0, 100.0, standardise=False)
    assert weights.tolist() == approx([1, 1 / e, 100])
    assert not weights.requires_grad


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e6])
def test_standardised_weights_ignore_the_rewards_unit(unit):
    assert advantage_weights(unit * tensor([1.0, 5.0]), 1.0, 100.0, True).tolist() == approx([1 / e, e], rel=1e-5)


def test_equal_advantages_get_equal_weights():
    assert advantage_weights(torch.ones(2), 3.0, 100.0, True).tolist() == [1, 1]


def test_weighted_likelihood():
    assert weighted_likelihood_loss(tensor([-1.0, -3.0]), tensor([4.0, 2.0])).item() == 5


def test_gaussian_log_probability_sums_over_actions():
    actor = GaussianActor(1, 2, (4,))
    actor.log_std.data = tensor([[log(0.5), log(2)]])
    found = actor.log_probability(torch.zeros(1, 2), tensor([[1.0, 1.0]]))
    assert found.item() == approx(-(2 + 1 / 8) - 2 * LOG_ROOT_TWO_PI)


def test_squashing_corrects_the_density():
    action, found = squashed_sample(tensor([0.25]), tensor([log(0.5)]), tensor([2.0]))
    assert action.item() == approx(tanh(1.25))
    assert found.item() == approx(-2 + log(2) - LOG_ROOT_TWO_PI - log(1 - tanh(1.25) ** 2), abs=1e-6)


def test_squashing_stays_exact_where_tanh_saturates():
    _, found = squashed_sample(tensor([[30.0], [-30.0]]), torch.zeros(1), torch.zeros(1))
    assert found.tolist() == approx([60 - log(4) - LOG_ROOT_TWO_PI] * 2)


def test_soft_value_takes_the_smaller_twin():
    assert soft_value(tensor([[1.0, 5.0], [2.0, 3.0]]), tensor([-2.0, 4.0]), tensor([0.5])).tolist() == [2.0, 1.0]


def test_temperature_rises_while_the_entropy_is_too_low():
    log_temperature, log_probability = leaf([0.5]), leaf([2.0, 4.0])  # entropy −3, against a target of −1
    loss = temperature_loss(log_temperature, log_probability, -1)
    loss.backward()
    assert (loss.item(), log_temperature.grad.item(), log_probability.grad) == (-1.0, -2.0, None)


def test_conservative_loss_corrects_for_the_proposals_density():
    sampled, logged = leaf([[[0.0, log(3)]]] * 2), leaf([[1.0], [2.0]])  # two twins, one row, two samples
    density = leaf([[log(0.5), log(0.5)]])
    loss = conservative_loss(sampled, density, logged)
    loss.backward()
    assert loss.item() == approx(2 * log(2 + 6) - 3)
    assert sampled.grad[0, 0].tolist() == approx([0.25, 0.75])
    assert (logged.grad.tolist(), density.grad) == ([[-1.0], [-1.0]], None)


def test_only_simulated_rows_are_penalised_and_negative_rewards_stay():
    assert penalised_reward(tensor([[-1.0, -1.0, 2.0]]), tensor([[1.0, 3.0]]), tensor([[2.0]])).tolist() == [
        [-1.0, -3.0, -4.0]
    ]


def test_bellman_inconsistency_is_the_members_deviation():
    q = tensor([[[1.0, 9.0, 5.0]], [[2.0, 3.0, 7.0]]])  # the smaller twin gives 1, 3, 5
    assert bellman_inconsistency(q).tolist() == [2.0]


def test_fqe_limits_allow_for_ending_early():
    assert value_limits(tensor([1.0, 6.0]), 0.5, terminates=False) == (0, 14)
    assert value_limits(tensor([5.0, 5.0]), 0.5, terminates=True) == (-2, 12)
