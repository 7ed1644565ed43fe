"""The policy that users hold: raw observations in, actions in the plant's units out."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from mbrl.nets.controller import Controller
from mbrl.nets.mlp import MLP
from mbrl.nets.weights import get_weights
from mbrl.policies.deployed import PlainActor, Precise, needs_float64
from mbrl.policies.observations import as_rows, joint_rows
from mbrl.runs.files import pretty_json
from mbrl.runs.folder import write_folder
from mbrl.runs.job import Destination, save_output
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

RECIPE = "recipe.json"


class PolicyInfo(msgspec.Struct, frozen=True, kw_only=True):
    """Where a policy came from, and what continuing its training needs."""

    algo: str
    summary: str = ""
    settings: dict[str, Any] = {}
    data_hash: str | None = None
    env_id: str | None = None
    env_args: dict[str, Any] = {}
    step_seconds: float | None = None  # the time between calls of `act`
    # The critics learned the value of (reward − reward_offset) · reward_scale, at this discount.
    reward_offset: float = 0.0
    reward_scale: float = 1.0
    discount: float | None = None


def call(step: Callable[..., Any], *arrays: ArrayLike) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """A controller's step, on NumPy arrays."""
    with torch.no_grad():
        action, next_state = step(*[torch.from_numpy(np.array(part, np.float32)) for part in arrays])
    return action.numpy(), next_state.numpy()


class Policy:
    def __init__(
        self, controller: Controller, info: PolicyInfo, critic: MLP | None = None, metrics: dict[str, Any] | None = None
    ) -> None:
        self.controller = controller.cpu().requires_grad_(False)
        self.info, self.metrics = info, metrics or {}
        self.critic = None if critic is None else critic.cpu()
        self.path: Path | None = None  # set once loaded from or written to a folder
        self.recipe: dict[str, Any] | None = None  # of the offline run that chose it
        self._state: NDArray[np.float32] | None = None
        self._previous_action: NDArray[Any] | None = None

    @property
    def spaces(self) -> Spaces:
        return self.controller.spaces

    @functools.cached_property
    def deployed(self) -> Controller:
        """The controller as `act` and `export` run it."""
        return Precise(self.controller) if needs_float64(self.controller) else self.controller

    @functools.cached_property
    def _plain(self) -> PlainActor | None:
        return PlainActor.of(self.controller)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("deployed", "_plain")}

    def initial_state(self, batch: int) -> NDArray[np.float32]:
        return np.zeros((batch, self.controller.state_size), np.float32)

    def step(
        self, observation: ArrayLike, previous_action: ArrayLike, state: ArrayLike, noise: ArrayLike | None = None
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """One step for a batch, given the actions really applied. Each array is [batch, size].

        Given standard normal `noise` in the shape of the actions, a stochastic policy samples.
        """
        if noise is None:
            return call(self.controller, observation, previous_action, state)
        return call(self.controller.sample, observation, previous_action, state, noise)

    def act(self, observations: Any, previous_action: ArrayLike | None = None) -> Any:
        """The action for one observation, or for each of a batch.

        A team also takes a dictionary with any of its agents' observations, and gives a dictionary of their actions.
        A policy with history assumes that its last action was applied, unless `previous_action` says otherwise.
        """
        spaces = self.spaces
        if isinstance(observations, np.ndarray) and observations.shape == (spaces.observation_size,):
            given = np.asarray(observations, np.float32)
        elif spaces.agents and isinstance(observations, Mapping):
            return self._act_by_agent(observations, previous_action)
        else:
            given = as_rows(observations, spaces)
        if np.count_nonzero(np.isfinite(given)) < given.size:  # quicker than all()
            raise MbrlError("The observation holds NaN or infinity, so no action is safe. Check the sensors.")
        if given.ndim == 1 and self._plain:
            return self._plain.act(given)
        rows = given.reshape(-1, spaces.observation_size)
        if self._state is None or self._previous_action is None or len(self._state) != len(rows):
            if self._state is not None and self._state.size:
                raise MbrlError(f"This policy remembers {len(self._state)} rows. Call reset() to change that.")
            self._state = self.initial_state(len(rows))
            self._previous_action = np.zeros((len(rows), spaces.action_size), np.float32)
        if previous_action is not None:
            self._previous_action = np.reshape(previous_action, self._previous_action.shape)
        actions, self._state = call(self.deployed, rows, self._previous_action, self._state)
        self._previous_action = actions.copy()
        if spaces.discrete_actions:
            actions = actions[:, 0] + spaces.discrete_start
        return actions[0] if given.ndim == 1 else actions

    def _act_by_agent(self, observations: Mapping[Any, Any], previous_action: ArrayLike | None) -> dict[Any, Any]:
        agents = self.spaces.agents
        actions = np.split(self.act(joint_rows(observations, self.spaces), previous_action), len(agents), axis=-1)
        return {agent: actions[agents.index(str(agent))] for agent in observations}

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Forget the history of all rows, or of those where `mask` is true."""
        if mask is None:
            self._state = self._previous_action = None
        elif self._state is not None:
            self._state[np.asarray(mask, bool)] = 0

    def summary(self) -> str:
        """What the command that made this policy printed."""
        return self.info.summary

    def save(self, path: str | Path, *, force: bool = False) -> None:
        lasting = {name: value for name, value in self.metrics.items() if not name.endswith("_per_second")}
        save_output(Destination(path, force), self.write, lasting)
        self.path = Path(path)

    def write(self, folder: Path) -> None:
        """Fill a folder that a job is about to publish."""
        arrays = get_weights(self.controller, "controller.")
        if self.critic is not None:
            arrays |= get_weights(self.critic, "critic.")
        config = {
            "controller_kind": self.controller.kind,
            "controller": self.controller.config(),
            "critic": None if self.critic is None else self.critic.spec,
            "spaces": self.spaces,
            "info": self.info,
        }
        write_folder(folder, "policy", msgspec.to_builtins(config), arrays)
        if self.recipe is not None:
            (folder / RECIPE).write_bytes(pretty_json(self.recipe))
