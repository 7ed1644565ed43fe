from dataclasses import replace

import numpy as np
import pytest
import torch

from dynamics.systems import controlled, lag, log_of, steps_of
from mbrl.algorithms.model_gradient import model_gradient_loss
from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.response import StepResponse, pace
from mbrl.nets.features import Tracked
from mbrl.nets.scaling import ActionScale
from mbrl.plants.dead_time import apparent_delay, longest_plausible_delay
from mbrl.plants.reward import recover_formula
from mbrl.plants.targets import tracked_columns
from mbrl_datasets.expression import RewardExpression

AIM = 5 + steps_of(500, 50, seed=0)
LEVEL = 5 + lag(AIM - 5, 0.8)
DATA = log_of(
    np.column_stack([300 + lag(steps_of(500, 9, seed=1), 0.7), LEVEL, AIM]),
    2 * (AIM - LEVEL) + LEVEL,  # the action follows the error, as under any controller
    observation_names=("heat", "level", "aim"),
    observation_roles=("state", "state", "setpoint"),
)


def test_the_loss_prices_reward_moves_and_leaving_the_data():
    reward, move = torch.tensor([[1.0, -3.0]]), torch.tensor([[[0.5, -0.5], [0, 1.0]]])
    excess = torch.tensor([[[1.0, 0], [-2.0, 1.0]]])
    assert model_gradient_loss(reward, move, excess, 4.0).tolist() == [1 + 4 * 0.5 + 3]


def test_actuators_scale_shift_delay_and_saturate():
    actuators = Actuators(*torch.tensor([[[2.0], [1], [1]], [[1], [0], [9]], [[0], [1.25], [0]]]))
    assert actuators.queue_length == 3
    felt = actuators.felt(torch.tensor([8.0, 4, 2]).expand(3, 1, 3), ActionScale([0], [10]))
    assert felt.flatten().tolist() == [5, 5, 10]


def response(*curves, settling):
    relative = torch.tensor(np.array(curves).T)[:, None, :, None]
    return StepResponse(relative, relative, settling)


def test_the_quickest_loop_sets_the_period_and_an_idle_actuator_nothing():
    slow, quick = (1 - np.exp(-np.arange(1, 2000) / steps) for steps in (300, 100))
    assert pace(response(slow, quick, np.full(1999, 0.01), settling=900)) == (900, 100, 5)


def test_a_plant_that_integrates_still_has_a_pace():
    assert pace(response(np.arange(1, 4000) / 40, settling=None)) == (240, 40, 2)


@pytest.mark.parametrize("delay", [0, 4, 9])
def test_dead_time_is_found_behind_sensor_noise(delay):
    actions = steps_of(4001, 40, seed=0)
    readings = lag(actions, 0.96, delay) + np.random.default_rng(0).normal(0, 0.02, 4001)
    assert delay <= longest_plausible_delay(log_of(readings, actions), 0, 0, rise=30) <= delay + 1
    assert apparent_delay(lag(np.ones(40), 0.96, delay)[1:]) == pytest.approx(delay)


def test_a_log_that_cannot_tell_leaves_the_longest_delay_open():
    readings, actions = controlled(3000)
    assert longest_plausible_delay(log_of(readings, np.ones_like(actions)), 0, 0, rise=30) == 15


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-abs(aim - level) - 0.1 * action_0", [Tracked(1, 2)]),
        ("-(level / aim - 1)**2", [Tracked(1, 2)]),
        (None, [Tracked(1, 2)]),
        ("-abs(level - aim) - (heat - 300.25)**2", [Tracked(1, 2), Tracked(0, None, 300.25)]),
        ("-abs(level - aim) - max(abs(heat - 300.5) - 0.2, 0)", [Tracked(1, 2), Tracked(0, None, 300.5)]),
        ("-abs(level - aim) - max(heat - 300, 0)", [Tracked(1, 2)]),
        ("heat - abs(level - aim)", [Tracked(1, 2)]),
    ],
)
def test_what_the_reward_asks_to_follow(expression, expected):
    found = tracked_columns(DATA, expression and RewardExpression(expression))
    assert [(one.column, one.setpoint) for one in found] == [(one.column, one.setpoint) for one in expected]
    assert [one.constant for one in found] == pytest.approx([one.constant for one in expected], abs=1e-3)


def rewards_of(formula, observations, actions):
    columns = dict(zip(("heat", "level", "aim", "action_0"), (*observations.T, *actions.T), strict=True))
    return RewardExpression(formula).evaluate(columns)


@pytest.mark.parametrize("scored", ["observations", "next_observations"])
@pytest.mark.parametrize(
    "formula", ["-abs(level - aim)", "1 - 3*(aim - level)**2 - 0.01*action_0", "-(heat - 300.2)**2", "-abs(heat - 300)"]
)
def test_a_recovered_formula_holds_for_other_actions_too(formula, scored):
    logged = replace(DATA, rewards=rewards_of(formula, getattr(DATA, scored), DATA.actions))
    elsewhere = DATA.observations, 10 - 3 * DATA.actions[::-1]
    np.testing.assert_allclose(
        rewards_of(recover_formula(logged), *elsewhere), rewards_of(formula, *elsewhere), atol=0.01
    )


def test_no_formula_is_made_up():
    assert recover_formula(replace(DATA, rewards=np.float32(np.abs(LEVEL - AIM)[:-1] < 0.1))) is None
