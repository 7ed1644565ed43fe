import pytest
import torch

import mbrl
from helpers import shared
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.offline.trainee import build_trainee
from mbrl.optim.device import seeded

CPU = torch.device("cpu")


@pytest.fixture(scope="session")
def random_log():
    return mbrl.load_dataset(shared("d3rlpy-1x/pendulum_random_v1.1.0.h5"))


@pytest.fixture(scope="session")
def random_log_model(random_log):
    return mbrl.fit_dynamics(random_log, device="cpu")


@pytest.fixture
def build(random_log, random_log_model):
    """A small learner with its sampler, as `train-offline` builds them."""

    def build(algo, dataset=random_log, model=random_log_model, **settings):
        config = TRAIN_OFFLINE.resolve(algo=algo, **{"hidden": [16, 16], "batch_size": 32} | settings)
        with seeded(0, CPU):
            return build_trainee(config, dataset, model, CPU)

    return build
