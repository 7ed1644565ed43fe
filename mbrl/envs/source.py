"""What it takes to make an environment, here or on a worker."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

import mbrl.envs
from mbrl.config.user_code import cause, fingerprint, import_from_here
from mbrl.envs.team import TeamEnv, has_discrete_actions, is_pettingzoo
from mbrl.envs.wrappers import layers
from mbrl_datasets.errors import MbrlError, import_extra

Env = gymnasium.Env[Any, Any]
EnvLike = str | Env | Callable[..., Any]  # also a PettingZoo parallel environment

_TEAM_PACKAGES = ("pettingzoo", "mpe2")


@dataclass(frozen=True)
class EnvSource:
    """An id or import path, a function that makes the environment, or the one instance that there is."""

    origin: EnvLike
    args: Mapping[str, Any] = field(default_factory=dict)
    spec: EnvSpec | None = None  # reaches workers that have not run the caller's `register`
    probed: list[bool] = field(default_factory=list, compare=False)  # not empty once a team has kept all its agents

    @classmethod
    def of(cls, env: EnvLike | None, args: Mapping[str, Any]) -> "EnvSource":
        if env is None:
            raise MbrlError("No environment was given. Name one with --env, such as --env Pendulum-v1.")
        _refuse_vector(env)
        if is_pettingzoo(env):
            env = TeamEnv(env)
        if isinstance(env, gymnasium.Env) and args:
            raise MbrlError("env_args cannot reach an environment that is already made. Give its id instead.")
        return cls(env, args, gymnasium.registry.get(env) if isinstance(env, str) else None)

    @property
    def id(self) -> str | None:
        return self.origin if isinstance(self.origin, str) else None

    @property
    def name(self) -> str:
        if isinstance(self.origin, TeamEnv):
            return self.origin.name
        return self.id or getattr(self.origin, "__name__", type(self.origin).__name__)

    @property
    def is_instance(self) -> bool:
        return isinstance(self.origin, gymnasium.Env)

    def variant(self, args: Mapping[str, Any]) -> "EnvSource":
        return replace(self, args={**self.args, **args}, probed=[])

    def identity(self, made: Env) -> dict[str, str]:
        """Tells a job that the environment's code, wrappers or arguments have changed."""
        inner = made.inner if isinstance(made, TeamEnv) else made.unwrapped
        code = self.origin if inspect.isroutine(self.origin) else type(inner)
        stack = [made, inner] if isinstance(made, TeamEnv) else [*layers(made)]
        own: list[Any] = [type(each) for each in stack if not type(each).__module__.startswith(("gymnasium.", "mbrl."))]
        if isinstance(self.origin, functools.partial):
            own += [self.origin, self.origin.func]
        elif self.id and ":" in self.id and (module := sys.modules.get(self.id.partition(":")[0])):
            own.append(module)
        setup: list[Any] = [*map(fingerprint, own), *(type(each).__name__ for each in stack)]
        setup.append(made.spec and (_plain(made.spec.kwargs), made.spec.max_episode_steps))
        setup += map(_arguments, stack if self.is_instance else ())
        digest = hashlib.sha256(repr(setup).encode()).hexdigest()
        return {"env": self.name, "env_code": fingerprint(code), "env_setup": digest}

    def make(self) -> Env:
        if isinstance(self.origin, gymnasium.Env):
            return self.origin
        import_from_here()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                if not isinstance(self.origin, str):
                    return self._build(self.origin)
                if self.spec is None and (factory := _find_factory(self.origin)):
                    return self._build(factory)
                options: dict[str, Any] = {"disable_env_checker": True, **self.args}
                return gymnasium.make(self.spec or self.origin, **options)
        except MbrlError:
            raise
        except gymnasium.error.UnregisteredEnv as error:
            raise MbrlError(
                f"Unknown environment '{self.name}'. {error} For your own, give the module that registers it, "
                "as in my_module:MyEnv-v0, or what makes it, as in my_module:make_env."
            ) from error
        except gymnasium.error.DependencyNotInstalled as error:
            remedy = "In the mbrl checkout, run: pip install '.[box2d]'" if "Box2D" in str(error) else error
            raise MbrlError(f"The environment {self.name} needs another package. {remedy}") from error
        except Exception as error:
            raise MbrlError(
                f"Cannot make the environment {self.name}: {cause(error)}. Check --env and --env-arg."
            ) from error

    def _build(self, factory: Callable[..., Any]) -> Env:
        args, limit = dict(self.args), None
        try:
            made = factory(**args)
        except TypeError as error:
            if "max_episode_steps" not in args or "max_episode_steps" not in str(error):
                raise
            limit = args.pop("max_episode_steps")  # applied here, as gymnasium.make would
            made = factory(**args)
        _refuse_vector(made)
        if not is_pettingzoo(made):
            if not hasattr(made, "observation_space"):
                raise TypeError(f"it gives a {type(made).__name__}, not an environment")
            return gymnasium.wrappers.TimeLimit(made, limit) if limit else made
        if "continuous_actions" not in args and has_discrete_actions(made):
            with contextlib.suppress(TypeError):  # a signature seldom tells, since PettingZoo's pass on **kwargs
                made = factory(**args, continuous_actions=True)
        return TeamEnv(made, self.name, limit)


def _arguments(layer: object) -> dict[str, Any]:
    """The attributes that it keeps under the names of its arguments. The others are its state."""
    names = inspect.signature(type(layer).__init__).parameters
    return _plain({name: value for name, value in vars(layer).items() if name in names or name[1:] in names})


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those whose text is the same in every process."""
    texts = {name: repr(value) for name, value in values.items() if not isinstance(value, gymnasium.Env)}
    return {name: text for name, text in texts.items() if " at 0x" not in text}


def _refuse_vector(env: object) -> None:
    if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
        raise MbrlError("That is a vector environment. Give a single environment, of which mbrl makes its own copies.")


def runs_own_code(name: str) -> bool:
    """Whether making this environment imports a module of the name's choosing."""
    path = name.replace("/", ".").replace(":", ".").split(".")
    is_shipped = path[0] in _TEAM_PACKAGES and all(map(str.isidentifier, path)) and re.search(r"_v\d+$", name)
    return not (is_shipped or name in gymnasium.registry or name in mbrl.envs.TEAM_ENVS)


def _find_factory(name: str) -> Callable[..., Any] | None:
    """What an import path or a shipped team's id names. None leaves the name to Gymnasium."""
    if name in mbrl.envs.TEAM_ENVS:
        import_extra("pettingzoo", "agents")
        return pkgutil.resolve_name(mbrl.envs.TEAM_ENVS[name])
    module, colon, inside = name.partition(":")
    path = name.replace("/", ".").replace(":", ".").split(".")
    if path[0] in _TEAM_PACKAGES:
        import_extra(path[0], "agents")
    if colon:
        importlib.import_module(module)
    is_registered = any(spec.name == (inside or name) for spec in gymnasium.registry.values())
    if is_registered or not all(map(str.isidentifier, path)):
        return None
    if not colon and importlib.util.find_spec(path[0]) is None:
        return None
    if colon and hasattr(sys.modules[module], inside.partition(".")[0]):
        found = pkgutil.resolve_name(name)
    elif colon and not hasattr(sys.modules[module], "__path__"):
        return None
    else:
        found = importlib.import_module(".".join(path))
    if inspect.ismodule(found) and not hasattr(found, "parallel_env"):
        raise MbrlError(f"The module {name} has no parallel_env. Name what makes the environment, as in {name}:make.")
    return found.parallel_env if inspect.ismodule(found) else found
