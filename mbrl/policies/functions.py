"""Policies that are not saved folders: Python callables, and random play."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mbrl.config.user_code import cause, fingerprint, import_code
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.text import brief

if TYPE_CHECKING:
    from mbrl.policies.policy import Policy

RANDOM = "random"

AnyPolicy: TypeAlias = "Policy | FunctionPolicy | None"  # None plays at random
PolicyLike: TypeAlias = "Policy | FunctionPolicy | str | Path | Callable[..., Any]"


class FunctionPolicy:
    """A function of one observation, or a class or object that is called so, with the `step` of a saved policy.

    Each row's state is its own controller. A row whose state is 0 gets a fresh one, so nothing carries over from the
    episode before.
    """

    def __init__(self, function: Any, name: str | None = None) -> None:
        self.function = function
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self._reference = name
        if not (callable(function) or hasattr(function, "act")):
            raise MbrlError(f"The policy {self.name} cannot be called. Give a function of one observation, or a class.")

    def __repr__(self) -> str:
        return brief(self, name=self.name)

    @classmethod
    def named(cls, reference: str) -> "FunctionPolicy":
        return cls(import_code(reference, "policy"), reference)

    def __reduce__(self) -> tuple[Any, ...]:
        return (self.named, (self._reference,)) if self._reference else (type(self), (self.function,))

    @property
    def content_hash(self) -> str:
        return fingerprint(self.function)

    def initial_state(self, batch: int) -> NDArray[Any]:
        return np.zeros((batch, 1), object)

    def step(
        self, observation: Sequence[Any] | NDArray[Any], previous_action: NDArray[Any], state: NDArray[Any]
    ) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """One step for a batch. The callable sees each observation as it is given here."""
        actions, width = np.empty_like(previous_action, np.float32), previous_action.shape[1]
        for row, seen in enumerate(observation):
            try:
                state[row, 0] = controller = state[row, 0] if callable(state[row, 0]) else self._fresh()
                chosen = controller(seen)
                if isinstance(chosen, Mapping):  # a team's, by agent
                    chosen = np.concatenate([np.ravel(chosen[agent]) for agent in seen])
                action = np.asarray(chosen, np.float32)
            except Exception as error:
                raise MbrlError(f"The policy {self.name} failed with {cause(error)}. Fix it, then retry.") from error
            if action.size != width:
                raise MbrlError(
                    f"The policy {self.name} returned {action.size} action values where {width} are needed. "
                    "Check that it was written for this environment."
                )
            actions[row] = action.ravel()
        return actions, state

    def _fresh(self) -> Callable[[Any], Any]:
        controller: Any
        if inspect.isclass(self.function):
            controller = self.function()
        elif inspect.isfunction(self.function):
            controller = self.function
        else:
            controller = copy.deepcopy(self.function)
        if hasattr(owner := getattr(controller, "__self__", controller), "reset"):
            owner.reset()
        return controller if callable(controller) else controller.act


def resolve_policy(policy: PolicyLike) -> AnyPolicy:
    """Open whatever a command takes as POLICY. Random play is None. Only a saved policy imports torch."""
    if isinstance(policy, str | Path):
        if isinstance(policy, str) and not Path(policy).exists():
            if policy == RANDOM:
                return None
            if ":" in policy:
                return FunctionPolicy.named(policy)
        from mbrl.policies.loading import load_policy

        return load_policy(policy)
    is_ours = hasattr(policy, "initial_state") and hasattr(policy, "step")
    return policy if is_ours else FunctionPolicy(policy)  # type: ignore[return-value]
