"""Small environments and controllers, some with faults."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Point(gymnasium.Env):
    """A point to be pushed to 0. Its sensor, actuator and reward can have any units, and beyond `edge` it falls."""

    def __init__(self, unit=1.0, offset=0.0, reward_unit=1.0, reward_offset=0.0, edge=np.inf, fault=None, after=0):
        self.unit, self.offset, self.reward_unit, self.reward_offset = unit, offset, reward_unit, reward_offset
        self.edge, self.fault, self.after, self.count = edge, fault, after, 0
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        self.x += 0.3 * (float(action[0]) - 20) / 10
        reward = self.reward_unit * (1 - abs(self.x)) + self.reward_offset
        if self.fault and self.count > self.after and not Path("repaired").exists():
            reward = self.misbehave(reward)
        return self.observe(), reward, abs(self.x) > self.edge, False, {"is_success": abs(self.x) < 0.1}

    def observe(self):
        return np.array([self.unit * self.x + self.offset, 7.0], np.float32)

    def misbehave(self, reward):
        match self.fault:
            case "raise":
                raise OSError("the valve is stuck")
            case "hang":
                Path("hanging").touch()
                time.sleep(600)
            case "nan":
                self.x = np.nan
                return 0.0
            case "nan reward":
                return np.nan
            case "global noise":
                self.x += 0.1 * np.random.normal()
            case "print":
                print("chatter")
            case "die":
                Path("repaired").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return reward


class Switch(gymnasium.ActionWrapper):
    """The point, pushed left, not at all, or right by actions −1, 0 and 1."""

    metadata = gymnasium.Env.metadata  # older Gymnasium cannot register a wrapper without it

    def __init__(self, **arguments):
        super().__init__(Point(**arguments))
        self.action_space = spaces.Discrete(3, start=-1)

    def action(self, action):
        return np.array([20 + 5 * action], np.float32)


class Cube(gymnasium.Env):
    """A goal in a cube, too small to be met by chance. With `ends`, reaching it ends the episode."""

    def __init__(self, ends=False, bonus=0.0):
        self.ends, self.bonus, place = ends, bonus, spaces.Box(-1, 1, (3,))
        self.observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
        self.action_space = place

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        self.x = (self.x + 0.3 * action).clip(-1, 1)
        reward = self.compute_reward(self.x, self.goal, {})
        return self.observe(), reward + self.bonus, self.ends and reward == 0, False, {"is_success": reward == 0}

    def observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.25) - 1.0


class Counted(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


def counted_point(**arguments):
    return Counted(gymnasium.make("Point-v0", **arguments))


def towards_zero(observation):
    return 20 - observation[0] / 0.03


class Integrator:
    def __init__(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation[0]
        return [20 - 10 * observation[0] - self.total]


if "Point-v0" not in gymnasium.registry:
    gymnasium.register("Point-v0", f"{__name__}:Point", max_episode_steps=20)
    gymnasium.register("Switch-v0", f"{__name__}:Switch", max_episode_steps=20)
    gymnasium.register("Cube-v0", f"{__name__}:Cube", max_episode_steps=15)
    gymnasium.register("Endless-v0", f"{__name__}:Point")
