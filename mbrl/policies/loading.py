"""Opens saved policies."""

import pkgutil
from pathlib import Path

import msgspec
import torch

from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.nets.weights import set_weights
from mbrl.policies.policy import RECIPE, Policy, PolicyInfo
from mbrl.runs.folder import read_folder, unpacking
from mbrl_datasets.metadata import Spaces

# A folder names its kind, never the code to run.
_CONTROLLERS = {
    "actor": "mbrl.nets.controller:ActorController",
    "pixel_actor": "mbrl.nets.pixel_controller:PixelController",
    "planner": "mbrl.planning.controller:PlannerController",
    "team": "mbrl.nets.team_controller:TeamController",
}


def load_policy(policy: Policy | str | Path) -> Policy:
    """Open a policy folder."""
    if isinstance(policy, Policy):
        return policy
    config, arrays, metrics = read_folder(Path(policy), "policy")
    with unpacking(policy):
        with torch.random.fork_rng([]):  # building networks draws initial weights
            spaces = msgspec.convert(config["spaces"], Spaces)
            kind = pkgutil.resolve_name(_CONTROLLERS[config["controller_kind"]])
            controller = kind.from_config(spaces, config["controller"])
            critic = MLP(msgspec.convert(config["critic"], MLPSpec)) if config["critic"] else None
        set_weights(controller, arrays, "controller.")
        if critic is not None:
            set_weights(critic, arrays, "critic.")
        loaded = Policy(controller, msgspec.convert(config["info"], PolicyInfo), critic, metrics)
        if (recipe := Path(policy, RECIPE)).exists():
            loaded.recipe = msgspec.json.decode(recipe.read_bytes())
    loaded.path = Path(policy)
    return loaded
