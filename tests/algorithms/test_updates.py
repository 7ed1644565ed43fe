"""Whole updates: how they join their losses, and what they promise the loop."""

from math import exp, log, pi

import pytest
import torch
from pytest import approx
from torch.fx.experimental.proxy_tensor import make_fx

from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.nets.actor_critic import Critic
from mbrl.nets.mlp import MLP
from mbrl.nets.weights import get_weights, set_weights
from mbrl.optim.device import seeded
from mbrl.replay.transitions import Batch

ROLLOUTS = {"rollout_starts": 16, "rollout_every": 3, "rollout_rounds": 2}
# The setting that each algorithm stacks, in the plural, and two values of it.
STACKED = {
    "bc": ("best_fractions", 1.0, 0.2),
    "td3bc": ("alphas", 2.5, 40.0),
    "rebrac": ("actor_betas", 1.0, 0.01),
    "iql": ("betas", 0.5, 3.0),
    "awac": ("temperatures", 3.0, 0.5),
    "cql": ("conservative_weights", 1.0, 0.1),
    "mopo": ("penalties", 5.0, 0.5),
    "mobile": ("penalties", 5.0, 0.5),
}


def small(algo):
    return ROLLOUTS if TRAIN_OFFLINE.choices[algo].needs_model else {}


def train(trainee, calls):
    for call in calls:
        with seeded(call, torch.device("cpu")):
            trainee.prepare(call)
            losses = trainee.update()
    return losses


def second_member(stack, lone):
    """The stack's weights and optimiser state, cut down to the lone learner's shapes."""
    shapes = {name: array.shape for name, array in get_weights(lone).items()}
    return {
        name: array if array.shape == shapes[name] else array.reshape(-1, 2, *array.shape[1:])[:, 1]
        for name, array in get_weights(stack).items()
        if name in shapes
    }


@pytest.mark.parametrize("algo", STACKED)
def test_a_stacked_member_trains_like_a_lone_one(build, algo):
    setting, first, second = STACKED[algo]
    stack, lone = (build(algo, **{setting: values}, **small(algo)) for values in ([first, second], [second]))
    start = second_member(stack, lone)
    trained = {name for name in start if "weight0" in name}
    own_buffers = {name: array for name, array in get_weights(lone).items() if name.count(".") == 1}
    set_weights(lone, start | own_buffers)

    stack_losses, lone_losses = train(stack, range(8)), train(lone, range(8))

    for name, array in get_weights(lone).items():
        assert "snapshot" in name or second_member(stack, lone)[name] == approx(array, rel=1e-3, abs=1e-4), name
    assert all((get_weights(lone)[name] != start[name]).any() for name in trained if name.startswith("learner"))
    for name, loss in lone_losses.items():
        assert stack_losses[name][-1].item() == approx(loss.item(), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("algo", STACKED)
def test_the_state_dict_is_all_that_resuming_needs(build, algo):
    unbroken, resumed = build(algo, **small(algo)), build(algo, **small(algo))
    train(unbroken, range(4))
    set_weights(resumed, get_weights(unbroken))
    train(unbroken, range(4, 8))
    train(resumed, range(4, 8))
    assert all((array == get_weights(resumed)[name]).all() for name, array in get_weights(unbroken).items())


@pytest.mark.parametrize("algo", STACKED)
def test_an_update_traces_to_one_graph_without_host_reads(build, algo):
    trainee = build(algo, **small(algo))
    operations = {str(node.target) for node in make_fx(lambda: trainee.update())().graph.nodes}
    assert "aten._fused_adamw_.tensor_lr" in operations
    assert not {name for name in operations if "scalar_dense" in name or "nonzero" in name}


@pytest.mark.parametrize("algo", STACKED)
def test_the_paper_preset_trains_one_candidate(build, algo):
    assert not TRAIN_OFFLINE.resolve(algo=algo, preset="paper").has_candidates
    trainee = build(algo, preset="paper", **small(algo))
    assert len(trainee.learner.labels) == 1
    assert all(loss.isfinite().all() for loss in train(trainee, range(2)).values())


def constant_learner(build, algo, **settings):
    """Twin critics of 1 and 3, targets of 4 and 6, V = 2, and an actor whose outputs are 0."""
    learner = build(algo, preset="paper", **settings).learner
    outputs = {"critic.net": [1.0, 3.0], "target_critic.net": [4.0, 6.0], "value": [2.0]}
    for name, net in learner.named_modules():
        if isinstance(net, MLP):
            for parameter in net.parameters():
                parameter.data.zero_()
            net.layers[-1][1].data += torch.tensor(outputs.get(name, [0.0]))[:, None, None]
    return learner


def constant_batch(rows):
    """a = 0.5, r = −4, γ = 0.5, and a logged next action of 1."""
    features, ones = torch.zeros(rows, 3), torch.ones(rows)
    return Batch(features, ones[:, None] / 2, -4 * ones, features, ones / 2, ones[:, None])


def losses_of(learner):
    return {name: loss.item() for name, loss in learner.update(constant_batch).items()}


NEGATIVE_LOG_LIKELIHOOD = 0.5**2 / 2 + log(2 * pi) / 2
CRITIC_LOSS = 3**2 + 5**2  # y = −4 + 4 / 2


def test_td3bc_update(build):
    losses = losses_of(constant_learner(build, "td3bc", actor_delay=1))
    assert losses == approx({"critic_loss": CRITIC_LOSS, "actor_loss": 0.25 - 2.5})


def test_rebrac_update(build):
    learner = constant_learner(build, "rebrac", actor_delay=1, target_noise=0, critic_beta=2, actor_beta=8)
    assert losses_of(learner) == approx({"critic_loss": 4**2 + 6**2, "actor_loss": 8 * 0.25 - 1})  # y = −4 + (4 − 2)/2


def test_iql_update(build):
    assert losses_of(constant_learner(build, "iql", beta=0.5)) == approx(
        {"critic_loss": 4**2 + 6**2, "value_loss": 0.7 * 2**2, "actor_loss": exp(1) * NEGATIVE_LOG_LIKELIHOOD}
    )


def test_awac_update_and_stages(build):
    expected = {"critic_loss": CRITIC_LOSS, "actor_loss": NEGATIVE_LOG_LIKELIHOOD}
    assert losses_of(constant_learner(build, "awac")) == approx(expected)
    learner = constant_learner(build, "awac")
    assert learner.clone(constant_batch)["cloning_loss"].item() == approx(NEGATIVE_LOG_LIKELIHOOD)


def test_cql_update_has_no_entropy_in_its_target_and_weighs_thirty_proposals(build):
    torch.manual_seed(0)
    losses = losses_of(constant_learner(build, "cql", batch_size=1024))
    assert losses["critic_loss"] == CRITIC_LOSS
    # With a flat Q, each 1/p has the action range, 2, as its mean.
    assert losses["conservative_loss"] == approx(2 * log(30 * 2), abs=0.03)


@pytest.mark.parametrize(("hidden", "norm"), [((8,), "none"), ((8, 8), "last"), ((8, 8, 8), "layer")])
def test_sharing_a_states_product_changes_no_value_or_gradient(hidden, norm):
    torch.manual_seed(0)
    critic, features, actions = Critic(3, 2, hidden, (4,), norm=norm), torch.randn(5, 3), torch.randn(4, 5, 7, 2)
    shared = critic.of_each(features, actions)
    plain = torch.stack([critic(features, action) for action in actions.unbind(2)], -1)

    torch.testing.assert_close(shared, plain)
    gradients = (torch.autograd.grad(q.square().mean(), critic.parameters()) for q in (shared, plain))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("algo", "penalised_target"), [("mopo", -2 - 3), ("mobile", -2)])
def test_model_based_update_keeps_negative_targets(build, random_log, algo, penalised_target):
    """Half the rows are simulated, with a disagreement of 1.5. Flat critics give MOBILE nothing to doubt."""
    penalty = 2 / float(random_log.rewards.std(dtype=float))
    learner = constant_learner(build, algo, real_share=0.5, penalty=penalty, initial_temperature=1e-12, **ROLLOUTS)
    learner.replay.table[..., :10] = torch.tensor([0, 0, 0, 0.5, -4, 0, 0, 0, 0.5, 1.5])
    simulated_loss = (1 - penalised_target) ** 2 + (3 - penalised_target) ** 2
    assert losses_of(learner)["critic_loss"] == approx((CRITIC_LOSS + simulated_loss) / 2)
