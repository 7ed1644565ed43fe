"""State columns that never leave a circle or a sphere, as an angle's cosine and sine or a quaternion do.

No action can undo a drift off the sphere, so a model's smallest bias would carry a long rollout out of the data.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mbrl.dynamics.spec import ModelSpec, Sphere
from mbrl.dynamics.windows import subsample
from mbrl_datasets.dataset import Dataset

_EXACT = 1e-3  # in deviations of the columns; allows for a file's rounding, and not for sensor noise
_ROWS_PER_COLUMN = 40  # a log with fewer could obey a law by chance
_SAMPLED_ROWS = 4096  # to propose laws, which every row must then obey
_MOST_COLUMNS = 500  # the search is cubic in them
_TAKES_PART = 0.01  # of a law's weight
_FLATTEST = 1e3  # radius over deviation, beyond which float32 cannot follow the arc


def find_spheres(dataset: Dataset) -> tuple[Sphere, ...]:
    """In any units, so strictly they are ellipsoids along the axes. No column lies on two."""
    states = np.array(dataset.spaces.columns("state"))
    if not 2 <= len(states) <= min(_MOST_COLUMNS, len(dataset) / _ROWS_PER_COLUMN):
        return ()
    rows = subsample(np.arange(len(dataset)), _SAMPLED_ROWS)
    sample = dataset.observations[np.ix_(rows, states)].astype(float)
    moving = np.flatnonzero(np.ptp(sample, axis=0))
    laws = _laws(sample[:, moving])
    shared = np.abs(laws.T @ laws).reshape(2, len(moving), 2, len(moving)).max((0, 2), initial=0) > _TAKES_PART
    found: list[Sphere] = []
    for group in sorted({tuple(moving[row].tolist()) for row in shared if row.sum() > 1}):
        is_free = not any(set(group) & set(other.columns) for other in found)
        if is_free and (sphere := _sphere(sample[:, group], group)):
            values = dataset.observations[:, states[list(group)]]
            distance = np.sqrt(np.square((values - sphere.centre) / sphere.radii).sum(1))
            found += [sphere] * bool(np.abs(distance - 1).max() < _EXACT)
    return tuple(found)


def _laws(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Orthonormal rows (a, b) for which Σ a·z² + b·z is constant, where z is the standardised values."""
    standard = (values - values.mean(0)) / values.std(0)
    terms = np.hstack([standard**2 - 1, standard])
    variances, directions = np.linalg.eigh(terms.T @ terms / len(terms))
    return directions.T[variances < _EXACT**2]


def _sphere(values: NDArray[np.float64], columns: tuple[int, ...]) -> Sphere | None:
    if len(laws := _laws(values)) != 1:
        return None
    square, linear = np.split(laws[0] * np.sign(laws[0, 0]), 2)
    if square.min() <= 0:
        return None
    centre = -linear / (2 * square)
    radii = np.sqrt(square @ (1 + centre**2) / square)
    if radii.max() > _FLATTEST:
        return None
    mean, std = values.mean(0), values.std(0)
    return Sphere(columns, tuple((mean + centre * std).tolist()), tuple((radii * std).tolist()))


class OntoSpheres(nn.Module):
    """Moves states along the radius, back onto the spec's spheres."""

    centre: Tensor
    inverse_radii: Tensor
    groups: Tensor  # [states, spheres]: 1 where a column lies on that sphere

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        centre, inverse_radii = torch.zeros(2, len(spec.spaces.columns("state")))
        groups = torch.zeros(len(centre), len(spec.spheres))
        for number, sphere in enumerate(spec.spheres):
            columns = list(sphere.columns)
            centre[columns], inverse_radii[columns] = torch.tensor(sphere.centre), 1 / torch.tensor(sphere.radii)
            groups[columns, number] = 1
        for name, value in {"centre": centre, "inverse_radii": inverse_radii, "groups": groups}.items():
            self.register_buffer(name, value.clone(), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        offset = states - self.centre
        squared_distance = (offset * self.inverse_radii).square() @ self.groups
        return states.addcmul(offset, (squared_distance.clamp(min=1e-12).rsqrt() - 1) @ self.groups.T)
