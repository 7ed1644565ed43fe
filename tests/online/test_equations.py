"""The online learners' equations, against values worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mbrl
from mbrl.algorithms.ppo import PPO, RolloutBatch, advantages, clipped_policy_loss
from mbrl.algorithms.sac import SAC
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.td3 import TD3
from mbrl.collection.episodes import EpisodeSpec, episode_seeds
from mbrl.collection.runner import run_task
from mbrl.config.online import PPOConfig, SACConfig, TD3Config
from mbrl.envs.source import EnvSource
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.gaussian import GaussianActor
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.replay.transitions import Batch
from mbrl_datasets.metadata import numbered_spaces

SIZES = Sizes(
    features=1,
    actions=1,
    hidden=(4,),
    batch_size=2,
    learning_rate=0.0,
    rate_decay=False,
    discount=0.9,
    tau=0.5,
    updates=1,
)
# The second row terminates.
BATCH = Batch(torch.zeros(2, 1), torch.zeros(2, 1), torch.tensor([1.0, 2.0]), torch.zeros(2, 1), torch.tensor([0.9, 0]))


@torch.no_grad()
def make_constant(net, *values):
    """Each member gives its value, whatever the input."""
    weight, bias = net.layers[-1]
    weight.zero_()
    bias.copy_(torch.tensor(values).view(bias.shape))


def test_td3_regresses_both_critics_to_the_lower_target_and_delays_the_rest():
    learner = TD3(TD3Config(actor_delay=3), SIZES)
    make_constant(learner.critic.net, 1.0, 3.0)
    make_constant(learner.target_critic.net, 20.0, 10.0)
    losses = learner.update(lambda _: BATCH)
    assert losses["critic_loss"].item() == pytest.approx((9**2 + 1) / 2 + (7**2 + 1) / 2)
    assert losses["actor_loss"].item() == pytest.approx(-1)
    assert (learner.critic_optimiser.steps, learner.actor_optimiser.steps) == (3, 1)
    assert learner.target_critic.net.layers[-1][1].flatten().tolist() == [10.5, 6.5]


def test_td3_smooths_each_target_action_with_its_own_clipped_noise():
    learner = TD3(TD3Config(target_noise=0.2, target_noise_clip=0.3), SIZES)
    make_constant(learner.target_actor.net, 0.0)
    torch.manual_seed(0)
    rows, seen = Batch.of(part[:1].expand(20_000, *part.shape[1:]) for part in BATCH.tensors), []
    learner.target_critic.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    learner.update(lambda _: rows)
    actions = seen[0]
    assert actions.abs().max() == pytest.approx(0.3)
    assert (actions.abs() < 0.2).float().mean() == pytest.approx(0.683, abs=0.01)


@pytest.mark.parametrize("learns", [True, False])
def test_sac_losses_and_temperature(monkeypatch, learns):
    monkeypatch.setattr("mbrl.nets.gaussian.shared_noise", torch.zeros_like)
    learner = SAC(SACConfig(initial_temperature=0.5, learn_temperature=learns, actor_learning_rate=0.1), SIZES)
    make_constant(learner.actor.net, 0.0, -3.0)
    make_constant(learner.critic.net, 1.0, 3.0)
    make_constant(learner.target_critic.net, 20.0, 10.0)
    log_pi = 3 - 0.5 * math.log(2 * math.pi)
    target = 1 + 0.9 * (10 - 0.5 * log_pi)
    losses = learner.update(lambda _: BATCH)
    assert losses["critic_loss"].item() == pytest.approx(((target - 1) ** 2 + 1) / 2 + ((target - 3) ** 2 + 1) / 2)
    assert losses["actor_loss"].item() == pytest.approx(0.5 * log_pi - 1, abs=1e-5)
    # The entropy is below −1, so Adam's first step raises log α by its rate.
    assert losses["temperature"].item() == pytest.approx(0.5 * math.exp(0.1 * learns))


def test_gae_bootstraps_at_a_time_limit_but_not_at_a_termination():
    # Two episodes of two steps. The first times out, and the second terminates.
    rows = torch.zeros(4, 1)
    batch = Batch(rows, rows, torch.tensor([1.0, 2, 3, 4]), rows, torch.tensor([0.5, 0.5, 0.5, 0]))
    value, next_value = torch.tensor([1.0, 2, 1, 2]), torch.tensor([2.0, 8, 2, 100])
    found = advantages(batch, value, next_value, torch.tensor([True, False, True, False]), gae_lambda=0.5)
    assert found.tolist() == [1 + 0.25 * 4, 4, 3 + 0.25 * 2, 2]


def test_the_clipped_loss_has_no_gradient_where_it_is_clipped():
    log_ratio = torch.tensor([2.0, 2.0, 0.5, 0.5]).log().requires_grad_()
    loss = clipped_policy_loss(log_ratio, torch.tensor([1.0, -1, 1, -1]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4)
    assert log_ratio.grad.tolist() == pytest.approx([0, 0.5, -0.125, 0])


def test_a_clipped_action_has_the_probability_of_its_whole_tail():
    actor = GaussianActor(1, 3, (2,))
    mean, action = torch.tensor([[0.5, 0.5, 0.5]]), torch.tensor([[1.0, -1.0, 0.2]])
    expected = stats.norm.logsf(0.5) + stats.norm.logcdf(-1.5) + stats.norm.logpdf(-0.3)
    assert actor.clipped_log_probability(mean, action).item() == pytest.approx(expected)


def test_ppo_loss_for_discrete_actions():
    learner = PPO(PPOConfig(), SIZES, choices=2)
    make_constant(learner.actor_net, math.log(3), 0.0)
    make_constant(learner.critic.net, 1.0)
    before, action = torch.tensor([0.5, 0.5]).log(), torch.tensor([[0.0], [1.0]])
    losses = learner.learn(RolloutBatch(torch.zeros(2, 1), action, before, torch.ones(2), torch.tensor([3.0, 1.0])))
    assert losses["actor_loss"].item() == pytest.approx(-(1.2 + 0.5) / 2)
    assert losses["critic_loss"].item() == 2
    assert losses["entropy"].item() == pytest.approx(stats.entropy([0.75, 0.25]))


@given(st.integers(1, 50), st.integers(2, 20))
def test_minibatches_hold_every_row_once(rows, size):
    parts = [part.action for part in RolloutBatch(*[torch.arange(rows)] * 5).minibatches(size)]
    assert sorted(torch.cat(parts).tolist()) == list(range(rows))
    assert len(parts) == math.ceil(rows / size) and max(map(len, parts)) <= size


def constant_policy(spaces, outputs, deviations=()):
    net = MLP(MLPSpec((spaces.observation_size, 2, len(outputs))))
    make_constant(net, *outputs)
    return Policy(ActorController(spaces, Features(spaces, FeatureSpec()), net, deviations), PolicyInfo(algo="test"))


def test_stochastic_policies_draw_from_their_own_distributions():
    noise, unused = np.random.default_rng(0).standard_normal((20_000, 1)), np.zeros((20_000, 1))

    def draws(*arguments):
        return constant_policy(*arguments).step(unused, unused, unused[:, :0], noise)[0][:, 0]

    choices = draws(numbered_spaces(1, discrete_actions=3), np.log([0.2, 0.1, 0.7]).tolist())
    np.testing.assert_allclose(np.bincount(choices) / len(choices), [0.2, 0.1, 0.7], atol=0.01)
    wide = numbered_spaces(1, (0.0,), (10.0,))
    squashed = 5 + 5 * np.tanh(0.3 + 0.5 * noise[:, 0])
    np.testing.assert_allclose(draws(wide, [0.3, math.log(0.5)]), squashed, atol=1e-5)
    np.testing.assert_allclose(draws(wide, [0.0], (0.5,)), (5 + 2.5 * noise[:, 0]).clip(0, 10), atol=1e-5)


def test_ornstein_uhlenbeck_noise_follows_its_equation_from_zero_in_every_episode():
    source = EnvSource.of("mbrl/Reach-v0", {})
    still = constant_policy(mbrl.collect("mbrl/Reach-v0", steps=1).spaces, [0.0, 0.0])
    rollout = EpisodeSpec(source=source, policy=still, seed=3, envs=2, step_timeout=60, noise=0.3)
    for episode in run_task(replace(rollout, ornstein_uhlenbeck=(0.15, 0.01)), range(3)):
        generator, x = episode_seeds(3, episode.index)[1], np.zeros(2)
        for action in episode.actions:
            x = x - 0.15 * x * 0.01 + 0.3 * 0.1 * generator.standard_normal(2)
            np.testing.assert_allclose(action, x.clip(-1, 1), atol=1e-6)
