"""Opens saved policies."""

import logging
import pkgutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch

from mbrl.config.user_code import imported_class
from mbrl.nets.controller import Controller
from mbrl.nets.own import net_from_config
from mbrl.nets.weights import set_weights
from mbrl.policies.policy import RECIPE, Policy, PolicyInfo, candidate_path
from mbrl.runs.folder import read_folder, unpacking
from mbrl.runs.isolation import torch_defaults
from mbrl_datasets.metadata import Spaces

logger = logging.getLogger(__name__)

# A folder names its kind, never the code to run.
_CONTROLLERS = {
    "actor": "mbrl.nets.controller:ActorController",
    "pixel_actor": "mbrl.nets.pixel_controller:PixelController",
    "planner": "mbrl.planning.controller:PlannerController",
    "team": "mbrl.nets.team_controller:TeamController",
}


@torch_defaults()
def load_policy(policy: Policy | str | Path) -> Policy:
    """Open a policy folder."""
    if isinstance(policy, Policy):
        return policy
    config, arrays, metrics = read_folder(Path(policy), "policy")
    with unpacking(policy):
        with torch.random.fork_rng([]):  # building networks draws initial weights
            spaces = msgspec.convert(config["spaces"], Spaces)
            name = config["controller_kind"]
            kind = imported_class(Controller, name) if ":" in name else pkgutil.resolve_name(_CONTROLLERS[name])
            controller = kind.from_config(spaces, config["controller"])
            critic = net_from_config(config["critic"]) if config["critic"] else None
        set_weights(controller, arrays, "controller.")
        if critic is not None:
            set_weights(critic, arrays, "critic.")
        loaded = Policy(controller, msgspec.convert(config["info"], PolicyInfo), critic, metrics)
        if (recipe := Path(policy, RECIPE)).exists():
            loaded.recipe = msgspec.json.decode(recipe.read_bytes())
    if loaded.info.caution:
        logger.warning("%s: %s", policy, loaded.info.caution)
    loaded.path, loaded.candidates = Path(policy), _SavedCandidates(Path(policy), metrics)
    return loaded


class _SavedCandidates(Mapping[str, Policy]):
    """Each is opened when it is asked for."""

    def __init__(self, folder: Path, metrics: Mapping[str, Any]) -> None:
        folders = {row["name"]: folder.resolve() / candidate_path(row["name"]) for row in metrics.get("candidates", ())}
        self._folders = {name: path for name, path in folders.items() if path.exists()}

    def __getitem__(self, name: str) -> Policy:
        return load_policy(self._folders[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._folders)

    def __len__(self) -> int:
        return len(self._folders)

    def __repr__(self) -> str:
        return f"<candidates {list(self)}>"
