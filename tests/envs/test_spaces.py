"""Actions and observations reach each side as its space describes them."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import mbrl
from logs import DriftEnv


class Echo(gymnasium.Env):
    """Observes the action that it was given, and pays that."""

    observation_space = spaces.Box(-9, 9, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return np.float32(action).reshape(1), float(np.sum(action)), False, self.steps == 10, {}


def with_parts():
    env = gymnasium.make("Pendulum-v1")
    space = spaces.Dict([("speed", spaces.Box(-8, 8, (1,))), ("angle", spaces.Box(-1, 1, (2,)))])
    return wrappers.TransformObservation(env, lambda seen: {"speed": seen[2:], "angle": seen[:2]}, space)


def flattened():
    return wrappers.FlattenObservation(with_parts())


def test_whole_actions_are_rounded_drawn_evenly_and_recorded_as_applied():
    pumps = spaces.Box(0, 2, (1,), np.int64)
    data = mbrl.collect(Echo(pumps), steps=900)
    assert (data.actions == data.next_observations).all()
    assert np.bincount(data.actions[:, 0].astype(int)).min() > 250
    assert mbrl.evaluate(lambda _: [1.9], Echo(pumps), episodes=1).mean_return == 20


def test_float64_bounds_are_kept():
    trim = Echo(spaces.Box(-0.1, 0.1, (1,), np.float64))
    assert mbrl.evaluate(lambda _: [0.1], trim, episodes=1).mean_return == pytest.approx(1)


def test_a_callable_numbers_its_choices_alike_in_a_model():
    model = mbrl.fit_dynamics(mbrl.collect(Echo(spaces.Discrete(3, start=-1)), steps=600), history=0)
    assert mbrl.evaluate(lambda _: -1, dynamics=model, episodes=4).mean_return == pytest.approx(-10, abs=0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Echo(spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,))), "unbounded"),
        (lambda: gymnasium.make_vec("Pendulum-v1", 2), "vector environment"),
        (lambda: wrappers.NormalizeObservation(DriftEnv()), "running statistics"),
        (lambda: wrappers.TransformReward(DriftEnv(), lambda _: sys.exit()), "sys.exit"),
    ],
)
def test_an_environment_that_would_mislead_is_refused(make, message):
    for env in (make, make()):
        with pytest.raises(mbrl.MbrlError, match=message):
            mbrl.collect(env, steps=50)


def test_a_policy_gets_the_parts_of_a_dict_in_its_own_order():
    flat = mbrl.collect(flattened, steps=400)
    arrays = {name: getattr(flat, name) for name in ("observations", "actions", "rewards", "timeouts")}
    imported = mbrl.import_dataset(arrays, env="envs.test_spaces:with_parts")
    assert imported.spaces.observation_keys == (("speed", 1), ("angle", 2))
    for data in (imported, mbrl.collect(with_parts, steps=400)):
        policy = mbrl.train_offline(data, alpha=40, updates=30)
        returns = [mbrl.evaluate(policy, env, episodes=3).returns for env in (with_parts, flattened)]
        assert returns[0] == pytest.approx(returns[1])


def test_act_refuses_a_failed_sensor_and_a_lost_action(drift):
    policy = mbrl.train_offline(drift, algo="bc", updates=1)
    assert np.isfinite(policy.act([1e20]))
    for arguments in ([3.4e38],), ([[0.0]], [[np.nan]]):
        with pytest.raises(mbrl.MbrlError, match="NaN or infinity"):
            policy.act(*arguments)


def test_fine_tuning_learns_from_a_column_that_was_constant_and_names_narrow_bounds(caplog):
    def following(spread):
        class Follow(DriftEnv):
            observation_space = spaces.Box(-9, 9, (2,))

            def reset(self, *, seed=None, options=None):
                seen = super().reset(seed=seed)[0]
                self.goal = spread * self.np_random.uniform(-1, 1)
                return np.float32([*seen, self.goal]), {}

            def step(self, action):
                seen, _, *rest = super().step(action)
                return np.float32([*seen, self.goal]), -abs(seen[0] - self.goal), *rest

        return Follow()

    data = mbrl.import_dataset(mbrl.collect(following(0), steps=600), action_bounds=(-0.5, 0.5))
    start = mbrl.train_offline(data, algo="bc", updates=20)
    tuned = mbrl.train_online(following(1), from_policy=start, algo="td3", steps=900, updates_per_step=2, anchor=0)
    assert tuned.act([0, 0.8]) - tuned.act([0, -0.8]) > 0.5
    assert "narrower" in caplog.text
