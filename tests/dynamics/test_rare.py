"""Rare events are kept, and wild cells are left out."""

import numpy as np
import pytest
import torch

from dynamics.systems import dataset_of, episodes_of, lag, log_of, spring, steps_of
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.dynamics.limits import find_limits
from mbrl.dynamics.scenario import default_scenario
from mbrl.dynamics.wild import screen


def gusty(state, action, random):
    """Both columns feel the same rare push."""
    return 0.8 * state + 0.1 * action + 0.005 * random.normal(size=state.shape) - (random.random(action.shape) < 0.03)


@pytest.fixture(scope="module")
def gusts():
    observations, actions, following, ends = episodes_of(gusty, 600)
    return dataset_of(observations, actions, following, ends, observations[:, 0])


def test_gusts_are_simulated_as_they_were_logged(gusts):
    model = fit_dynamics(gusts, updates=200)
    assert (model.spec.family, model.metrics["wild_rows"]) == ("linear", [])
    assert default_scenario(model).noise
    state, action = model.start(torch.zeros(4000, 1, 2)), torch.zeros(4000, 1)
    pushed = model.step(state, action, noise=True).state.observation < -0.5
    assert pushed.float().mean() == pytest.approx(0.03, rel=0.25)
    assert torch.equal(*pushed.unbind(-1))


@pytest.mark.parametrize("value", [-9999, 1e30, 15])
@pytest.mark.parametrize("in_both", [True, False])
def test_wild_cells_are_named_among_gusts(gusts, value, in_both):
    rows = np.arange(100) * 150 + 7
    now, after = gusts.observations.copy(), gusts.next_observations.copy()
    now[rows, 1] = value
    if in_both:
        after[rows - 1, 1] = value
    dataset, named = screen(dataset_of(now, gusts.actions, after, gusts.timeouts), keeps_steps=False)
    assert named.tolist() == rows.tolist()
    assert max(np.abs(dataset.observations).max(), np.abs(dataset.next_observations).max()) < 5
    assert not dataset.has_next[rows].any()


def test_wild_cells_do_not_spoil_a_fit():
    observations, actions, following, ends = episodes_of(spring)
    clean = dataset_of(observations, actions, following, ends)
    observations[100, 0] = following[99, 0] = actions[2000] = 9999
    model = fit_dynamics(dataset_of(observations, actions, following, ends), validate=clean)
    assert model.metrics["one_step_nmse"] < 1e-3
    assert "rows 100, 2000" in model.summary()


def test_a_true_answer_to_a_pulse_and_a_start_up_are_not_wild():
    pulses = 1.0 * (np.arange(2000) % 300 == 100)
    noise = 0.01 * np.random.default_rng(0).normal(size=2000)
    assert not len(screen(log_of(np.roll(pulses, 1) + noise, pulses), keeps_steps=True).rows)
    warming = 100 * lag(np.ones(2000), 0.7) + noise
    assert not len(screen(log_of(warming, steps_of(2000, 5, 0)), keeps_steps=True).rows)


def test_limits_are_found_only_where_they_explain_every_end():
    observations, actions, following, ends = episodes_of(spring, 400)
    past = (following[:, 0] > 1.2) | (following[:, 1] < -1.1)
    limits = sorted(find_limits(dataset_of(observations, actions, following, ends, terminals=past)), key=str)
    assert [(limit.column, limit.slope > 0) for limit in limits] == [(0, True), (1, False)]
    assert [limit.edge for limit in limits] == pytest.approx([1.2, -1.1], abs=0.01)
    assert not find_limits(dataset_of(observations, actions, following, ends, terminals=following.sum(1) > 1.5))


def test_plain_process_noise_under_feedback_is_usable():
    random, levels, rows = np.random.default_rng(0), np.zeros(60), []
    targets = random.uniform(-0.2, 0.2, 60)
    for _ in range(100):
        actions = 5 * (targets - levels) + 0.3 * random.normal(size=60)
        rows.append((levels, actions, levels := levels + 0.1 * actions + 0.08 * random.normal(size=60)))
    parts = (np.stack(part, 1).ravel() for part in zip(*rows, strict=True))
    trust = fit_dynamics(dataset_of(*parts, np.arange(6000) % 100 == 99), updates=200).trust
    assert (trust.verdict, trust.horizon < 5) == ("usable", True)
    assert trust.noise_nmse == pytest.approx(trust.one_step_nmse, rel=0.05)
