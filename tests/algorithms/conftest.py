import pytest
import torch

import mbrl
from helpers import shared
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.dynamics.scenario import default_scenario
from mbrl.offline.recipe import learner_spec
from mbrl.offline.trainee import Trainee
from mbrl.selection.select import Judge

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
        config = TRAIN_OFFLINE.resolve(algo=algo, device="cpu", **{"hidden": [16, 16], "batch_size": 32} | settings)
        return Trainee(learner_spec(config, dataset, {}), dataset, Judge(model, default_scenario(model), seed=0))

    return build
