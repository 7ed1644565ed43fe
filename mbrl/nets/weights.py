"""A module's tensors as NumPy arrays, which is how they are stored."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn


def get_weights(module: nn.Module, prefix: str = "") -> dict[str, NDArray[Any]]:
    return {prefix + name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def set_weights(module: nn.Module, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
    """Copy in place, so that captured updates keep seeing the same tensors."""
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    module.load_state_dict({name: torch.tensor(array) for name, array in own.items()})


def get_state(owner: object, paths: Iterable[str]) -> dict[str, Any]:
    """These attributes, such as "replay.buffer.written", as a checkpoint's arrays and JSON values."""
    parts = {path: operator.attrgetter(path)(owner) for path in paths}
    return {path: get_weights(part) if isinstance(part, nn.Module) else part for path, part in parts.items()}


def set_state(owner: object, state: Mapping[str, Any]) -> None:
    for path, value in state.items():
        *parents, name = path.split(".")
        holder = functools.reduce(getattr, parents, owner)
        if isinstance(present := getattr(holder, name), nn.Module):
            set_weights(present, value)
        else:
            setattr(holder, name, type(present)(*value) if isinstance(present, tuple) else value)
