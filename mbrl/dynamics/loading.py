"""Opens saved models."""

from pathlib import Path

from mbrl.dynamics.model import Model
from mbrl.nets.weights import set_weights
from mbrl.runs.folder import read_folder, unpacking
from mbrl.runs.isolation import torch_defaults
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces


@torch_defaults()
def load_model(model: Model | str | Path) -> Model:
    """Open a model folder, on the CPU. No code is imported on the folder's say-so."""
    if isinstance(model, Model):
        return model
    config, arrays, metrics = read_folder(Path(model), "model")
    with unpacking(model):
        loaded = Model.from_config(config)
        set_weights(loaded, arrays)
    loaded.metrics, loaded.path = metrics, Path(model)
    return loaded


def check_columns(model: Spaces, other: Spaces, name: str) -> None:
    """Refuse data or a policy that a model with these spaces does not describe. `name` is the other's."""

    def describe(spaces: Spaces) -> str:
        actions = f"{spaces.discrete_actions} discrete" if spaces.discrete_actions else spaces.action_size
        others = len(spaces.columns("context", "setpoint"))
        roles = f" ({', '.join(spaces.observation_roles)})" if others else ""
        return f"{spaces.observation_size} observation columns{roles} and {actions} action(s)"

    if describe(model) != describe(other):
        raise MbrlError(f"The model has {describe(model)}, but {name} has {describe(other)}. Use the same system's.")
    for ours, theirs in [(model.observation_names, other.observation_names), (model.action_names, other.action_names)]:
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise MbrlError(
                f"The model's columns are {', '.join(ours)}, but {name} has {', '.join(theirs)}. Use one order."
            )
