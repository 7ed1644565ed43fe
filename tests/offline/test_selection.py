from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

import mbrl
from mbrl.dynamics.scenario import Scenario, default_scenario
from mbrl.dynamics.trust import ranking_members
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.nets.scaling import ActionScale
from mbrl.offline.sizing import has_better_episodes
from mbrl.policies.functions import FunctionPolicy
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.scores import student_95
from mbrl.selection.scoring import by_start, cautious_reward, simulate
from mbrl.selection.select import Candidate, Judge, gain, scores, select
from mbrl_datasets.metadata import numbered_spaces


def test_unsupported_reward_falls_to_the_floor_and_never_rises():
    rewards, support = torch.tensor([10.0, 10.0, 10.0, -5.0]), torch.tensor([1.0, 0.25, 0.0, 0.0])

    assert cautious_reward(rewards, torch.tensor(2.0), support).tolist() == [10, 4, 2, -5]


def test_a_gain_must_clear_its_interval_the_margin_and_every_track():
    rival, baseline = torch.tensor([[3.0, 5.0, 3.0, 5.0]]), torch.zeros(1, 4)
    found = gain(rival, baseline)

    assert (found.mean, found.interval[1] - found.mean) == pytest.approx((4, 3.182446 * (4 / 3) ** 0.5 / 2))
    assert found.is_credible
    assert not gain(rival, baseline, margin=4.5).is_credible
    assert not gain(rival - 3, baseline).is_credible
    assert not gain(torch.cat([5 * rival, -rival]), baseline).is_credible


def test_some_members_are_kept_for_checking(drift_model):
    assert (drift_model.members, ranking_members(drift_model)) == (5, (0, 1, 2))


def judge_of(model):
    return Judge(model, default_scenario(model), seed=0)


def laws(*names):
    known = {"still": lambda x: 0 * x, "homing": lambda x: -5 * x, "fleeing": np.sign}
    return [Candidate(name, FunctionPolicy(known[name])) for name in names]


def test_selection_orders_controllers_and_flags_leaving_the_data(drift_model):
    found = select(laws("still", "homing", "fleeing"), 0, judge_of(drift_model))
    still, homing, fleeing = found.rows

    assert fleeing["score"] < still["score"] < homing["score"]
    assert found.chosen == 1 and found.found["gain"]["ci95"][0] > 0
    assert homing["outside_data"] < 0.05 < 0.4 < fleeing["outside_data"]
    assert select(laws("still", "still"), 1, judge_of(drift_model)).chosen == 1


def test_a_vetoed_candidate_is_listed_and_never_chosen(drift_model):
    still, homing = laws("still", "homing")
    found = select([still, homing._replace(veto="too hot")], 0, judge_of(drift_model))

    assert found.chosen == 0
    assert found.rows[1] == {"name": "homing", "chosen": False, "dropped": True, "veto": "too hot"}


def test_a_planner_is_a_candidate_like_any_other(drift_model):
    planner = Candidate("planner", mbrl.plan(drift_model, horizon=4))

    assert select([*laws("still"), planner], 0, judge_of(drift_model)).chosen == 1


def test_the_check_uses_no_start_that_the_ranking_did(drift_model):
    seen = []

    def noting(observation):
        seen.append(float(observation[0]))
        return [0.0]

    judge = Judge(drift_model, Scenario(1), seed=0)
    judge.run([FunctionPolicy(noting)])
    ranked = len(seen)
    judge.run([FunctionPolicy(noting)], checking=True)

    assert (ranked, len(seen), len(set(seen))) == (64, 150, 150)


def test_runs_from_one_start_count_once(drift_model):
    once, often = (mbrl.evaluate(lambda x: 0 * x, dynamics=drift_model, episodes=count) for count in (150, 3000))

    assert often.ci95 == pytest.approx(once.ci95, rel=1e-4)
    assert by_start(torch.tensor([1.0, 10.0, 3.0, 30.0, 5.0]), 2).tolist() == [3, 20]


def test_too_few_starts_or_members_are_owned_up_to(drift_model):
    pair = select(laws("still", "homing"), 0, judge_of(drift_model.subset([0, 1])))
    lone = drift_model.subset(range(5))
    lone.windows.is_start[2:] = False
    unchecked = select(laws("still", "homing"), 0, judge_of(lone))

    assert pair.chosen == 1 and "too few members" in pair.verdict
    assert unchecked.chosen == 0 and "too few episodes" in unchecked.verdict


def test_evaluating_in_the_model_matches_the_system(drift, drift_model):
    found = mbrl.evaluate(lambda x: 0 * x, dynamics=drift_model, episodes=300)
    exact = -30 * np.abs(drift.observations[drift.episode_starts]).mean()

    assert len(found.returns) == 300
    assert found.mean_return == pytest.approx(exact, rel=0.1)


def test_lucky_starts_are_not_better_episodes(drift, changed):
    by_start = np.repeat(drift.observations[drift.episode_starts, 0], 30)
    by_control = np.repeat(np.float32(np.arange(150) % 2), 30)

    assert not has_better_episodes(changed(rewards=by_start))
    assert has_better_episodes(changed(rewards=by_control))


def test_a_model_without_a_reward_scores_nothing(changed):
    model = mbrl.fit_dynamics(changed(rewards=None), updates=10)

    with pytest.raises(mbrl.MbrlError, match="no reward"):
        mbrl.evaluate(lambda x: 0 * x, dynamics=model)


def test_surviving_outside_the_data_earns_nothing(ledge, monkeypatch):
    model = mbrl.fit_dynamics(ledge, updates=200)
    step = model.step
    monkeypatch.setattr(model, "step", lambda *given, **options: never_ending(step(*given, **options)))
    outcome = simulate(
        [FunctionPolicy(np.sign), FunctionPolicy(np.negative)], model, Scenario(300), torch.arange(8), seed=0
    )

    assert outcome.returns.min() == 300
    assert scores(outcome)[0] < 60 and scores(outcome)[1] > 290


def constant_clones(spaces, *unit_actions):
    net = MLP(MLPSpec((1, 1, 1), (len(unit_actions),))).requires_grad_(False)
    weight, bias = net.layers[-1]
    weight.zero_()
    bias.copy_(torch.tensor(unit_actions).atanh().view(-1, 1, 1))
    features = Features(spaces, FeatureSpec())
    return [ActorController(spaces, features, net.select(member)) for member in range(len(unit_actions))]


def test_divergence_is_from_the_nearest_clone_in_units_of_the_first_ones_error(changed):
    spaces = numbered_spaces(1, (0.0,), (100.0,))
    log = changed(spaces, actions=np.tile(np.float32([[45], [55]]), (2250, 1)))
    behaviour = BehaviourModel.of(constant_clones(spaces, 0.0, 0.8), log)
    actions = torch.tensor([[[50.0], [60.0], [85.0]]])

    assert behaviour.residual == pytest.approx(0.1**2)
    assert behaviour.divergence(torch.zeros(1, 3, 1), actions)[0].tolist() == pytest.approx([0, 3.88, 0.97], abs=1e-3)
    assert not replace(behaviour, residual=0.34).divergence(torch.zeros(1, 3, 1), actions).any()


def test_a_log_that_is_cloned_exactly_gives_finite_divergences(drift, changed):
    behaviour = BehaviourModel.of(constant_clones(drift.spaces, 0.0), changed(actions=0 * drift.actions))

    assert behaviour.divergence(torch.zeros(2, 1), torch.tensor([[0.0], [1.0]])).tolist() == pytest.approx([0, 1e6 - 3])


@pytest.mark.parametrize("terminates", [False, True])
def test_departing_wears_away_later_reward_as_far_as_the_model_errs(drift_model, terminates, monkeypatch):
    """A model that pays 1 for ever, whatever the action."""
    model = drift_model.subset(range(3))
    model.spec = msgspec.structs.replace(model.spec, terminates=terminates)
    model.trust = msgspec.structs.replace(model.trust, one_step_nmse=0.01, reward_nmse=0.0)
    monkeypatch.setattr(Scenario, "support", lambda *_: torch.ones(()))
    model.step = lambda state, action, **_: (state.expand(3), torch.ones(3, 8), torch.zeros(3, 8))
    policies = [FunctionPolicy(lambda x: 0 * x), FunctionPolicy(lambda x: 0 * x + 0.5)]
    behaviour = BehaviourModel(constant_clones(model.spaces, 0.0), ActionScale([-1], [1]), residual=1 / 803)
    outcome = simulate(policies, model, Scenario(10), torch.arange(4), seed=0, behaviour=behaviour)

    floor = 0 if terminates else float(model.network.scales.reward.mean)
    kept = np.exp(-0.05 * 0.01 * 200 * np.array([5, 10])).mean()
    assert outcome.returns.unique().tolist() == [10]
    assert scores(outcome).tolist() == pytest.approx([10, 10 * (floor + kept * (1 - floor))], rel=1e-4)


def never_ending(step):
    return step._replace(termination=torch.zeros_like(step.termination))


@pytest.mark.parametrize(("degrees", "exact"), [(1, 12.706205), (2, 4.302653), (9, 2.262157), (10**6, 1.959966)])
def test_intervals_use_student_s_quantile(degrees, exact):
    assert student_95(degrees) == pytest.approx(exact, rel=1e-5)
