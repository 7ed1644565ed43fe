import dataclasses

import msgspec
import numpy as np
import pytest

import mbrl


@pytest.fixture
def changed(drift):
    def change(spaces=None, **arrays):
        metadata = msgspec.structs.replace(drift.metadata, spaces=spaces or drift.spaces)
        return dataclasses.replace(drift, metadata=metadata, **arrays)

    return change


@pytest.fixture(scope="session")
def ledge(drift):
    """The same point, paid for each step until it falls off at ±1."""
    fallen = np.abs(drift.next_observations[:, 0]).reshape(-1, 30) > 1
    alive = (fallen.cumsum(1) - fallen == 0).ravel()
    arrays = {name: array[alive] for name, array in drift.arrays.items()}
    arrays |= {"terminals": fallen.ravel()[alive], "rewards": np.ones(alive.sum(), np.float32)}
    arrays["timeouts"] &= ~arrays["terminals"]
    return mbrl.Dataset(**arrays, metadata=drift.metadata)
