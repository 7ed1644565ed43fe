"""Each family learns the pendulum; PriorGBM takes a user's equation."""

import json
import sys

import numpy as np
import pytest
import torch

from dynamics.systems import dataset_of, episodes_of, spring
from mbrl.api.collect import collect
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.config.dynamics import FIT_DYNAMICS
from mbrl.dynamics.loading import load_model
from mbrl_datasets.errors import MbrlError

EQUATIONS = """
import torch

def spring(state, action, *, stiffness=0.3, push=0.2, offset=0.0):
    position, speed = state[..., 0], state[..., 1]
    pull = stiffness * torch.sin(position) + offset
    return torch.stack([position + 0.1 * speed, 0.95 * speed - pull + push * action[..., 0]], dim=-1)

def branches(state, action, *, gain=1.0):
    return state if gain > 0 else -state

def short(state, action, *, gain=1.0):
    return [gain * state[..., 0]]

def exotic(state, action, *, gain=1.0):
    return torch.lgamma(state)
"""


@pytest.fixture(scope="module")
def pendulum():
    return collect("Pendulum-v1", steps=1600)


@pytest.fixture
def springs(tmp_path, monkeypatch):
    (tmp_path / "my_equations.py").write_text(EQUATIONS)
    monkeypatch.syspath_prepend(tmp_path)
    yield dataset_of(*episodes_of(spring))
    sys.modules.pop("my_equations", None)


@pytest.mark.parametrize("family", FIT_DYNAMICS.choices)
def test_family_learns_saves_and_is_differentiable(family, pendulum, tmp_path):
    model = fit_dynamics(pendulum, tmp_path / "model", model=family, updates=300)
    assert model.metrics["one_step_nmse"] < 0.01
    assert model.trust.reward_nmse < 0.02
    assert model.trust.usable

    state, action = model.starts(8), torch.zeros(8, 1, requires_grad=True)
    loaded = load_model(tmp_path / "model").subset([0]).step(state, action)
    torch.testing.assert_close(loaded.reward[0], model.step(state, action).reward[0], atol=1e-4, rtol=1e-4)
    (slope,) = torch.autograd.grad(loaded.state.observation[..., 2].sum(), action, retain_graph=True)
    assert slope.mean().item() == pytest.approx(0.15, rel=0.15)
    assert torch.autograd.grad(loaded.reward.sum(), action)[0].any()


def test_pendulum_constants_from_wrong_guesses(pendulum):
    guesses = {"mass": 1.5, "length": 0.7, "gravity": 7, "dt": 0.07}
    found = fit_dynamics(pendulum, model="priorgbm", constants=guesses, trees=5).metrics["constants"]
    identifiable = [found["gravity"] / found["length"], found["mass"] * found["length"] ** 2, found["dt"]]
    assert identifiable == pytest.approx([10, 1, 0.05], rel=0.02)


def test_a_users_equation_is_fitted_and_loads_without_its_code(springs, tmp_path):
    out = tmp_path / "model"
    model = fit_dynamics(springs, out, model="priorgbm", equation="my_equations:spring")
    assert model.metrics["constants"] == pytest.approx({"stiffness": 0.2, "push": 0.3, "offset": 0}, abs=1e-3)

    del sys.modules["my_equations"]
    predicted = load_model(out).predict(springs.observations, springs.actions).next_observation
    np.testing.assert_allclose(predicted, springs.next_observations, atol=1e-3)
    assert "my_equations" not in sys.modules

    config = json.loads((out / "config.json").read_text())
    config["config"]["spec"]["options"]["program"][0][0] = "load"
    (out / "config.json").write_text(json.dumps(config))
    with pytest.raises(MbrlError, match="uses 'load'"):
        load_model(out)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"equation": "my_equations:branches"}, "torch.where in place of `if`"),
        ({"equation": "my_equations:short"}, "its result has the shape"),
        ({"equation": "my_equations:exotic"}, "lgamma, which cannot be stored"),
        ({"equation": "my_equations:missing"}, "Cannot load the equation"),
        ({"equation": "my_equations:spring", "constants": {"mass": 1}}, "no constant 'mass'"),
        ({"equation": "my_equations:spring", "history": 3}, "takes no history"),
        ({}, "does not work on this data's 2 state"),
    ],
)
def test_bad_equations_are_explained(springs, settings, message):
    with pytest.raises(MbrlError, match=message):
        fit_dynamics(springs, model="priorgbm", **settings)
