"""The policy that users hold: raw observations in, actions in the plant's units out."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from mbrl.nets.controller import ActorController, Controller
from mbrl.nets.own import Net, OwnNet
from mbrl.nets.weights import get_weights
from mbrl.policies.deployed import PlainActor, Precise, needs_float64
from mbrl.policies.observations import as_rows, joint_rows
from mbrl.replay.rewards import RewardScaler
from mbrl.runs.files import pretty_json, slug
from mbrl.runs.folder import METRICS, write_folder
from mbrl.runs.job import Destination, save_output
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.labels import by_labels
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.text import brief

RECIPE = "recipe.json"
_LARGEST_READING = 1e25  # beyond which a network's sums can overflow. Failed sensors give 3.4e38.


class PolicyInfo(msgspec.Struct, frozen=True, kw_only=True):
    """Where a policy came from, and what continuing its training needs."""

    algo: str
    summary: str = ""
    caution: str | None = None  # why it should not run on a real system; repeated wherever it is opened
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


def _action_rows(actions: ArrayLike, spaces: Spaces, count: int) -> torch.Tensor:
    rows = torch.from_numpy(np.array(by_labels(actions, spaces.action_names), np.float32))
    if rows.numel() != count * spaces.action_size:
        raise MbrlError(f"Give {spaces.action_size} action value(s) for each of the {count} observation(s).")
    return rows.reshape(count, -1)


def candidate_path(name: str) -> str:
    """Where in a run's folder a candidate is kept."""
    return f"candidates/{slug(name)}"


class Policy:
    """A controller: raw observations in, actions in the plant's units out."""

    def __init__(
        self, controller: Controller, info: PolicyInfo, critic: Net | None = None, metrics: dict[str, Any] | None = None
    ) -> None:
        self.controller = controller.cpu().requires_grad_(False).eval()
        self.info, self.metrics = info, metrics or {}
        self.critic = None if critic is None else critic.cpu().eval()
        self.path: Path | None = None  # set once loaded from or written to a folder
        self.recipe: dict[str, Any] | None = None  # of the offline run that chose it
        self.candidates: Mapping[str, Policy] = {}  # of that run, by name
        self._state: NDArray[np.float32] | None = None
        self._previous_action: NDArray[Any] | None = None

    def __repr__(self) -> str:
        sizes = {"observations": self.spaces.observation_size, "actions": self.spaces.action_size}
        return brief(self, algo=self.info.algo, chosen=self.metrics.get("chosen"), **sizes, path=self.path)

    @property
    def spaces(self) -> Spaces:
        return self.controller.spaces

    @property
    def modules(self) -> list[str]:
        """The user's modules that must be imported before this policy can be loaded."""
        parts = [*self.controller.modules(), self.critic]
        names = [self.controller.kind, *(part.spec.network for part in parts if isinstance(part, OwnNet))]
        return sorted({name.partition(":")[0] for name in names if ":" in name})

    @functools.cached_property
    def deployed(self) -> Controller:
        """The controller as `act` and `export` run it."""
        return Precise(self.controller) if needs_float64(self.controller) else self.controller

    @functools.cached_property
    def _plain(self) -> PlainActor | None:
        return PlainActor.of(self.controller)

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs."""
        return {name: value for name, value in vars(self).items() if name not in ("deployed", "_plain")} | {
            "candidates": {}
        }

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
        if not np.vdot(given, given) < np.inf and not np.abs(given).max() < _LARGEST_READING:  # the first is quicker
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
            if not np.abs(previous_action).max() < _LARGEST_READING:
                raise MbrlError("previous_action holds NaN or infinity. Give what was applied, or leave it out.")
            self._previous_action = np.reshape(previous_action, self._previous_action.shape)
        actions, self._state = call(self.deployed, rows, self._previous_action, self._state)
        self._previous_action = actions.copy()
        if spaces.discrete_actions:
            actions = actions[:, 0] + spaces.discrete_start
        return actions[0] if given.ndim == 1 else actions

    @torch.no_grad()
    def predict_value(self, observations: Any, actions: ArrayLike | None = None) -> Any:
        """The critics' mean value of one observation, or of each in a batch: a discounted sum of the task's rewards.

        It is the value of taking `actions`, by default the policy's own, and then following the policy. A policy with
        history takes each row as the start of an episode.
        """
        info, spaces, controller = self.info, self.spaces, self.controller
        if self.critic is None or not isinstance(controller, ActorController) or info.discount is None:
            raise MbrlError(f"A policy from {info.algo} keeps no critics, so it has no values. Try td3bc, iql or sac.")
        given = as_rows(observations, spaces)
        rows = torch.from_numpy(given.copy()).reshape(-1, spaces.observation_size)
        start = rows, torch.zeros(len(rows), spaces.action_size), torch.zeros(len(rows), controller.state_size)
        inputs = controller.features(*start)[0]
        if self.critic.spec.sizes[0] > inputs.shape[-1]:
            taken = controller(*start)[0] if actions is None else _action_rows(actions, spaces, len(rows))
            inputs = torch.cat([inputs, controller.features.action_scale(taken)], -1)
        elif actions is not None:
            raise MbrlError(f"The critic of {info.algo} values states alone. Leave out the actions.")
        if not inputs.isfinite().all():
            raise MbrlError("The observations or actions hold NaN or infinity. Remove those rows.")
        scaler = RewardScaler(info.discount, info.reward_offset, info.reward_scale)
        values = scaler.restore(self.critic(inputs)[..., 0].mean(0).double()).numpy()
        return values[0] if given.ndim == 1 else values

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
        """Write a folder that `load_policy` opens, with any candidates and recipe."""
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
        for name, candidate in self.candidates.items():
            candidate.write_with_metrics(folder / candidate_path(name))

    def write_with_metrics(self, folder: Path) -> None:
        """As a further policy inside a job's folder."""
        self.write(folder)
        (folder / METRICS).write_bytes(pretty_json(self.metrics))
