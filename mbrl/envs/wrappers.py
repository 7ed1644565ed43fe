"""What the wrappers around an environment mean for the steps that it gives."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Wrapper, wrappers

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.spaces import flattening_order


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the bare environment."""
    yield env
    if isinstance(env, Wrapper):
        yield from layers(env.env)


def check_wrappers(env: Any, name: str) -> None:
    for layer in layers(env):
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward) and layer.update_running_mean:
            raise MbrlError(
                f"{name} is wrapped in {type(layer).__name__}, whose running statistics differ in every copy and are "
                "not saved with a policy. Remove it, since mbrl scales by itself, or set its update_running_mean=False."
            )


def flattened_keys(env: Any) -> tuple[tuple[str, int], ...]:
    """The parts that a FlattenObservation has joined, in its order."""
    flattening = (layer for layer in layers(env) if isinstance(layer, wrappers.FlattenObservation))
    return next((flattening_order(layer.env.observation_space) for layer in flattening), ())
