"""Default `train-offline` on random Pendulum play, with additions that should change nothing: a recorded time step, or
columns of pure noise. Scores are mean returns over 100 episodes, for seeds 0, 1 and 2."""

import dataclasses

import gymnasium
import msgspec
import numpy as np
from common import print_header, print_row

import mbrl

STEPS, SEEDS = 50_000, range(3)
CASES = {"As collected": (0, None), "With a time step": (0, 0.05)} | {
    f"{n} noise columns": (n, None) for n in (2, 3, 4)
}


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, columns):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.columns, self.observation_space = columns, gymnasium.spaces.Box(-np.inf, np.inf, (3 + columns,))

    def observation(self, observation):
        return np.float32([*observation, *self.np_random.standard_normal(self.columns)])


def scores(columns, step_seconds, seed):
    data = mbrl.collect(lambda: Noisy(columns), steps=STEPS, seed=seed)
    data = dataclasses.replace(data, metadata=msgspec.structs.replace(data.metadata, step_seconds=step_seconds))
    policy = mbrl.train_offline(data, seed=seed)
    tested = (policy.candidates["cloning"], policy)
    return [mbrl.evaluate(each, lambda: Noisy(columns), episodes=100, seed=1000).mean_return for each in tested]


if __name__ == "__main__":
    print_header("Data", "Cloning", "Chosen")
    for name, case in CASES.items():
        columns = zip(*(scores(*case, seed) for seed in SEEDS), strict=True)
        print_row(name, *(", ".join(f"{value:.0f}" for value in column) for column in columns))
