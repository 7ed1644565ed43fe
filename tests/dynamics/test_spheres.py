import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.dynamics.spheres import find_spheres

ROWS = 1000
RANDOM = np.random.default_rng(0)
ANGLE, OTHER, NOISE = RANDOM.uniform(-1, 1, (3, ROWS))


def spheres_of(*columns):
    arrays = {"observations": np.column_stack(columns), "actions": OTHER, "timeouts": np.arange(ROWS) % 2 == 1}
    return find_spheres(mbrl.load_dataset(arrays))


@given(unit=st.floats(1e-3, 1e3), offset=st.floats(-10, 10), reach=st.floats(0.5, 3.2), order=st.permutations(range(4)))
def test_a_circle_is_found_in_any_units_and_place(unit, offset, reach, order):
    columns = [unit * (np.cos(reach * ANGLE) + offset), np.sin(reach * ANGLE), OTHER, np.full(ROWS, 7.0)]
    (sphere,) = spheres_of(*(columns[index] for index in order))
    cosine, sine = (sphere.columns.index(order.index(column)) for column in (0, 1))

    assert len(sphere.columns) == 2
    assert (sphere.radii[cosine] / unit, sphere.radii[sine]) == pytest.approx((1, 1), rel=1e-3)
    assert (sphere.centre[cosine] / unit, sphere.centre[sine]) == pytest.approx((offset, 0), abs=1e-3)


def test_a_quaternion_and_an_angle_are_told_apart():
    quaternion = np.random.default_rng(1).normal(size=(4, ROWS))
    found = spheres_of(np.cos(3 * ANGLE), *quaternion / np.linalg.norm(quaternion, axis=0), np.sin(3 * ANGLE))
    assert [sphere.columns for sphere in found] == [(0, 5), (1, 2, 3, 4)]


@pytest.mark.parametrize(
    "columns",
    [
        (np.cos(3 * ANGLE) + 0.01 * NOISE, np.sin(3 * ANGLE)),
        (np.cosh(ANGLE), np.sinh(ANGLE)),
        (ANGLE, ANGLE**2),
        (ANGLE, 2 * ANGLE, ANGLE + OTHER, OTHER),
        (ANGLE > 0, ANGLE <= 0, OTHER > 0),
        (np.zeros(ROWS), np.ones(ROWS)),
    ],
)
def test_other_laws_and_noisy_sensors_make_no_sphere(columns):
    assert spheres_of(*columns) == ()


def test_a_long_rollout_stays_on_the_circle_after_saving(tmp_path):
    mbrl.fit_dynamics(mbrl.collect("Pendulum-v1", steps=2000), tmp_path / "model", updates=100, history=0)
    model = mbrl.load_model(tmp_path / "model")
    state = model.starts(8)
    for _ in range(300):
        state = model.step(state, torch.ones(8, 1), noise=True).state
    assert state.observation[..., :2].norm(dim=-1).numpy() == pytest.approx(1, abs=1e-4)
