"""A fitted model: a functional, differentiable, batched simulator in the plant's units."""

import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from mbrl.dynamics.core import Core
from mbrl.dynamics.coverage import Coverage
from mbrl.dynamics.limits import PastLimits
from mbrl.dynamics.network import Network
from mbrl.dynamics.outcomes import Head
from mbrl.dynamics.spec import ModelInfo, ModelSpec, Trust
from mbrl.dynamics.spheres import OntoSpheres
from mbrl.dynamics.state import State, Step
from mbrl.dynamics.state_space import StateSpace
from mbrl.dynamics.uncertainty import Uncertainty
from mbrl.dynamics.windows import StoredWindows, cycled, logged_window
from mbrl.nets.mlp import keep_members
from mbrl.nets.weights import get_weights
from mbrl.runs.folder import write_folder
from mbrl.runs.job import Destination, Input, save_output
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.expression import RewardExpression
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.text import brief

if TYPE_CHECKING:
    from mbrl.dynamics.env import ModelEnv
    from mbrl.dynamics.prediction import Prediction

_LOST = 10.0  # the least disagreement of a prediction that has left the data's range
_CONFIG_PARTS: dict[str, Any] = {"spec": ModelSpec, "info": ModelInfo, "trust": Trust}


class Model(nn.Module):
    """Tensors are float32 and batched: [batch, size] when all members share the rows, else [members, batch, size].

    A discrete action is its number, in one column.
    """

    replayed: Tensor  # positions of the context and set-point columns
    order: Tensor  # puts state columns followed by replayed ones back in observation order
    low: Tensor  # predicted states are kept within the data's range, widened
    high: Tensor
    reward_range: Tensor

    def __init__(self, spec: ModelSpec, info: ModelInfo, trust: Trust | None = None) -> None:
        super().__init__()
        self.spec, self.info, self.trust = spec, info, trust or Trust()
        self.metrics: dict[str, Any] = {}
        self.path: Path | None = None  # set once loaded from or written to a folder
        self.network: Core = StateSpace(spec) if spec.family == "statespace" else Network(spec)
        has_head = (spec.terminates and not spec.limits) or spec.reward in ("head", "trees")
        self.head = Head(spec, self.network.action_size) if has_head else None
        self.uncertainty = Uncertainty(spec, self.network.input_size)
        self.coverage, self.windows = Coverage(), StoredWindows()
        self.onto_spheres = OntoSpheres(spec) if spec.spheres else None
        self.past_limits = PastLimits(spec) if spec.limits else None
        self.expression = RewardExpression(spec.reward_expression) if spec.reward_expression else None
        states, replayed = spec.spaces.columns("state"), spec.spaces.columns("context", "setpoint")
        self.register_buffer("replayed", torch.tensor(replayed, dtype=torch.long), persistent=False)
        self.register_buffer("order", torch.tensor(states + replayed).argsort(), persistent=False)
        self.register_buffer("low", torch.full((len(states),), -torch.inf))
        self.register_buffer("high", torch.full((len(states),), torch.inf))
        self.register_buffer("reward_range", torch.tensor([-torch.inf, torch.inf]))

    def __repr__(self) -> str:
        shape = {"family": self.spec.family, "members": self.members, "history": self.history}
        return brief(self, **shape, one_step_nmse=self.trust.one_step_nmse, verdict=self.trust.verdict, path=self.path)

    @property
    def spaces(self) -> Spaces:
        return self.spec.spaces

    @property
    def members(self) -> int:
        return self.spec.members

    @property
    def history(self) -> int:
        return self.spec.history

    @property
    def memory_size(self) -> int:
        return self.network.memory_size

    @property
    def has_reward(self) -> bool:
        return self.spec.reward != "none"

    @property
    def is_plant(self) -> bool:
        """Whether the data is of a running process, rather than episodes of a task. A time step is only a unit."""
        is_process = self.info.one_long_log or len(self.replayed) > 0
        return is_process and not self.spaces.discrete_actions and not self.spec.terminates

    @property
    def device(self) -> torch.device:
        return self.low.device

    @property
    def content_hash(self) -> str:
        digest = hashlib.sha256(msgspec.json.encode(self.config(), order="sorted"))
        for array in get_weights(self).values():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def as_input(self) -> Input:
        return Input(self.content_hash, self.path)

    def starts(
        self, count: int, steps: int = 0, *, anywhere: bool | None = None, generator: torch.Generator | None = None
    ) -> State:
        """Stored starts, with `steps` of context and set-points to replay.

        They are the first rows of episodes, or with `anywhere` (the default for one long log) any rows.
        """
        anywhere = self.info.one_long_log if anywhere is None else anywhere
        return self.start(*self.windows.at(cycled(self.windows.shuffled(steps, anywhere, generator), count), steps))

    def starts_from(self, dataset: Dataset, rows: ArrayLike, steps: int = 0) -> State:
        window = logged_window(dataset, np.asarray(rows, np.intp), self.history, steps)
        return self.start(*(part.to(self.device) for part in window))

    def start(self, observations: Tensor, actions: Tensor | None = None, upcoming: Tensor | None = None) -> State:
        """From [batch, rows, size] observations, oldest first, and the rows − 1 actions between them.

        Only the last `history` + 1 rows are read. Fewer rows, or NaN actions, stand for the time before the episode.
        """
        now, history, scales = observations[:, -1], self.history, self.network.scales
        upcoming = now.new_zeros(len(now), 0, len(self.replayed)) if upcoming is None else upcoming
        if not history:
            return State(now, now[:, :0], upcoming)
        unknown = now.new_full((len(now), history, self.spaces.action_size), torch.nan)
        past = unknown if actions is None else torch.cat([unknown, actions], 1)[:, -history:]
        seen = torch.cat([observations[:, :1].expand(-1, history, -1), observations], 1)[:, -history - 1 :]
        return State(now, self.network.first_memory(scales.observation(seen), past), upcoming)

    def with_setpoints(self, state: State, setpoints: Tensor) -> State:
        """Replace the set-points: [batch, columns] to hold, or [batch, steps, columns] from now on."""
        setpoints = setpoints[:, None] if setpoints.ndim == 2 else setpoints
        now = state.observation[..., self.replayed].flatten(0, -2)[: len(setpoints), None]
        course = torch.cat([now, state.upcoming], 1)
        steps = torch.arange(max(course.shape[1], setpoints.shape[1]), device=self.device)
        course = course[:, steps.clamp(max=course.shape[1] - 1)]
        replayed, columns = self.spaces.columns("context", "setpoint"), self.spaces.columns("setpoint")
        course[..., [replayed.index(column) for column in columns]] = setpoints[
            :, steps.clamp(max=setpoints.shape[1] - 1)
        ]
        observation = state.observation.clone()
        observation[..., columns] = setpoints[:, 0]
        return State(observation, state.memory, course[:, 1:])

    def step(
        self,
        state: State,
        action: Tensor,
        *,
        noise: bool = False,
        generator: torch.Generator | None = None,
        copies: int = 1,
    ) -> Step:
        """Advance every member by one step. The action is used as given, even outside its bounds.

        Each of `copies` equal blocks of rows meets the same noise.
        """
        network, scales = self.network, self.network.scales
        observation, memory, upcoming = state.expand(self.members)
        action = action.expand(*observation.shape[:-1], -1)
        seen, acted = scales.observation(observation), scales.encode(action)
        latent, drive = network.inputs(seen, acted, memory)
        current, std = observation, scales.observation.std
        if len(self.replayed):
            current, std = observation[..., network.states], std[network.states]
        following, memory, reward = network.advance(current, std, latent, drive, memory, (self.low, self.high))
        if noise:
            process, sensor = self.uncertainty.draw(latent, drive, generator, copies)
            following = following + process * std
        if self.onto_spheres:
            following = self.onto_spheres(following)
        following = following.clamp(self.low, self.high)
        if noise and self.history:
            following, memory = following + sensor * std, network.misread(memory, sensor)
        if len(self.replayed):
            replayed = upcoming[:, 0] if upcoming.shape[1] else observation[..., self.replayed]
            following = torch.cat([following, replayed.expand(*following.shape[:-1], -1)], -1)[..., self.order]

        termination = following.new_zeros(following.shape[:-1])
        if self.head is not None:
            own, logit = self.head(self.head.inputs(seen, acted, scales.observation(following)[..., network.states]))
            reward = own if self.spec.reward in ("head", "trees") else reward
            termination = logit.sigmoid() if self.spec.terminates else termination
        if self.past_limits is not None:
            termination = self.past_limits(following[..., network.states]).sigmoid()
        if self.expression is not None:
            reward = self.exact_reward(observation, action)
        elif reward is not None:
            reward = scales.reward.restore(reward).clamp(*self.reward_range)
        return Step(State(following, memory, upcoming[:, 1:]), reward, termination)

    def inputs(self, state: State, action: Tensor) -> tuple[Tensor, Tensor]:
        """The network's latent and drive."""
        scales = self.network.scales
        return self.network.inputs(scales.observation(state.observation), scales.encode(action), state.memory)

    def exact_reward(self, observation: Tensor, action: Tensor) -> Tensor:
        """The stored expression. Where it is undefined, as `log` can be off the data, the worst logged reward."""
        assert self.expression is not None
        reward = self.expression.evaluate(self.spaces.by_name(observation, action), torch)
        return torch.where(reward.isfinite(), reward, self.reward_range[0])

    def disagreement(self, state: State, action: Tensor) -> Tensor:
        """How far the members differ on each row, with the rows' shape. 1 is the 99th percentile when held out."""
        # torch.broadcast_shapes would import SymPy, which takes half a second.
        shape = np.broadcast_shapes(state.observation.shape[:-1], action.shape[:-1])
        observation, memory, action = (part.expand(*shape, -1).flatten(0, -2) for part in (*state[:2], action))
        following = self.step(State(observation, memory, state.upcoming[:, :0]), action).state
        return self.member_std(following).view(shape)

    def member_std(self, following: State) -> Tensor:
        """The disagreement in the result of a noise-free step on shared rows, as [batch]."""
        states = following.observation[..., self.network.states]
        deviation = (states - states.mean(0)) * self.network.scales.change.inverse_std
        variance = deviation.square().sum(0).mean(-1) / max(self.members - 1, 1)
        spread = (variance + 1e-20).sqrt() / self.uncertainty.usual_disagreement
        # Members that are held at the same limit only seem to agree.
        return torch.where(self.at_limit(states).any(0), spread.clamp(min=_LOST), spread)

    def at_limit(self, states: Tensor) -> Tensor:
        return (((states <= self.low) | (states >= self.high)) & (self.low < self.high)).any(-1)

    def novelty(self, observation: Tensor, action: Tensor) -> Tensor:
        """Distance from the logged states, context and actions. Above 1, the held-out 99th percentile, is outside."""
        return self.coverage(self.covered_columns(observation, action)) / self.uncertainty.usual_novelty

    def covered_columns(self, observation: Tensor, action: Tensor) -> Tensor:
        shape = np.broadcast_shapes(observation.shape[:-1], action.shape[:-1])
        if self.spaces.columns("setpoint"):
            observation = observation[..., torch.cat([self.network.states, self.network.context])]
        return torch.cat([part.expand(*shape, -1) for part in (observation, self.network.scales.widen(action))], -1)

    def subset(self, members: Sequence[int]) -> Self:
        """A copy with only these members."""
        chosen = copy.deepcopy(self, {id(part): part for part in (self.metrics, self.expression)})
        chosen.spec = chosen.network.spec = msgspec.structs.replace(self.spec, members=len(members))
        chosen.network.keep(members)
        if chosen.head:
            keep_members(chosen.head, members)
        return chosen

    def with_reward(self, formula: str) -> Self:
        """A copy that pays this formula in place of its learned reward."""
        changed = self.subset(range(self.members))
        changed.spec = changed.network.spec = msgspec.structs.replace(self.spec, reward_expression=formula)
        changed.expression = RewardExpression(formula)
        return changed

    def config(self) -> dict[str, Any]:
        """JSON values from which `from_config` builds a model that can load this one's `state_dict`."""
        return msgspec.to_builtins({"spec": self.spec, "info": self.info, "trust": self.trust})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = [msgspec.convert(config[key], kind) for key, kind in _CONFIG_PARTS.items()]
        with torch.random.fork_rng([]):  # building networks draws initial weights
            return cls(*parts).requires_grad_(False)

    def write(self, folder: Path) -> None:
        """Fill a folder that a job is about to publish."""
        write_folder(folder, "model", self.config(), get_weights(self))

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write a folder that `load_model` opens."""
        save_output(Destination(path, force), self.write, self.metrics)
        self.path = Path(path)

    def predict(self, observations: ArrayLike, actions: ArrayLike) -> "Prediction":
        """One step from one observation or a batch, in NumPy, with a 90% interval."""
        from mbrl.dynamics.prediction import predict

        return predict(self, observations, actions)

    def linearise(self, observation: ArrayLike | None = None, member: int = 0) -> Any:
        """A `control.StateSpace` from the actions to the state columns, at the steady state nearest an observation.

        The default is the log's middle. It works on deviations from that state, in the plant's units.
        """
        from mbrl.dynamics.local import control_system

        return control_system(self.subset([member]).cpu(), observation)

    def as_env(self, steps: int | None = None, noise: bool = True) -> "ModelEnv":
        """A Gymnasium environment whose episodes last at most `steps`."""
        from mbrl.dynamics.env import ModelEnv

        return ModelEnv(self, steps, noise)

    def summary(self) -> str:
        from mbrl.dynamics.summary import summarise

        return summarise(self)
