"""Typed settings, and how defaults, presets, files and options combine into them."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Meta

from mbrl.config.user_code import import_code, reference
from mbrl_datasets.errors import MbrlError as MbrlError

Presets = Mapping[str, Mapping[str, Any]]


def about(description: str) -> Meta:
    return Meta(description=description)


Seed = Annotated[int, Meta(ge=0, lt=2**32), about("Fixes all randomness.")]
Device = Annotated[str, about("auto, cpu, cuda or cuda:N.")]
Precision = Annotated[Literal["auto", "fp32", "bf16"], about("auto, fp32 or bf16, for hidden layers.")]
Compile = Annotated[Literal["auto", "on", "off"], about("auto compiles runs long enough to repay it.")]
CriticNorm = Annotated[Literal["none", "last", "layer"], about("none, last or layer: what is normalised.")]
# A class or function of the user's, or its `module:name`.
ActorNetwork = Annotated[Any, about("Your torch module as the actor: module:Class, made as Class(inputs, outputs).")]
CriticNetwork = Annotated[Any, about("The same for each critic.")]
ActorLoss = Annotated[Any, about("Your module:function in place of the algorithm's actor loss.")]
CriticLoss = Annotated[Any, about("The same for the critics: a function of their values and the targets.")]
PARTS = ("actor_network", "critic_network", "actor_loss", "critic_loss")
EnvArgs = Annotated[dict[str, Any], about("Keyword arguments for the environment.")]


class _NotesKeywords(msgspec.StructMeta):
    """A config remembers which settings were given, since one given at its default still overrides a preset."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        return super().__new__(cls, name, bases, namespace, **{"kw_only": True, **options})

    def __call__(cls, **keywords: Any) -> Any:
        config = super().__call__(**keywords)
        vars(config)["_keywords"] = frozenset(keywords)
        return config


class Settings(
    msgspec.Struct,
    metaclass=_NotesKeywords,
    frozen=True,
    dict=True,
    forbid_unknown_fields=True,
    repr_omit_defaults=True,
):
    """Base of every config. A default of None means that the value follows the data."""

    presets: ClassVar[Presets] = {}
    is_extensible: ClassVar[bool] = False  # whether a user's subclass is an algorithm of its own

    @property
    def is_own(self) -> bool:
        """Whether it describes a user's algorithm."""
        return self.is_extensible and not type(self).__module__.startswith("mbrl.")

    @property
    def choice(self) -> str:
        """Its name among its section's algorithms or models: a user's is `module:Name`."""
        return reference(self) if self.is_own else str(self.__struct_config__.tag)

    @property
    def title(self) -> str:
        """How its candidates' names begin."""
        return self.choice.rpartition(":")[2]

    @property
    def parts(self) -> dict[str, Any]:
        """The user's networks and losses that stand in for an algorithm's own."""
        return {name: part for name in PARTS if (part := getattr(self, name, None)) is not None}

    def own_code(self) -> list[Any]:
        """All of the user's that it would run."""
        return [*([type(self)] if self.is_own else []), *self.parts.values()]

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        usual = {field.name: field.default for field in msgspec.structs.fields(self)}
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value not in (usual[name], {})}

    def given(self) -> dict[str, Any]:
        """The keywords that make these settings again, with the algorithm or model."""
        values = self.changed() | {name: getattr(self, name) for name in vars(self).get("_keywords", ())}
        return values | ({selector: type(self)} if (selector := self.__struct_config__.tag_field) else {})

    def as_dict(self) -> dict[str, Any]:
        """As JSON values."""
        values = msgspec.json.decode(msgspec.json.encode(self, enc_hook=as_plain))
        return values | ({selector: self.choice} if (selector := self.__struct_config__.tag_field) else {})


@dataclass(frozen=True)
class Setting:
    name: str
    description: str
    default: Any
    number_type: type | None = None


def _number_type(annotation: Any) -> type | None:
    """int or float, when the annotation allows nothing else but None."""
    if annotation in (int, float):
        return annotation
    if get_origin(annotation) is Annotated:
        return _number_type(get_args(annotation)[0])
    kinds = [kind for kind in get_args(annotation) if kind is not type(None)]
    return _number_type(kinds[0]) if get_origin(annotation) in (Union, UnionType) and len(kinds) == 1 else None


def describe(config: type[Settings]) -> list[Setting]:
    """A config's fields, as help, `params.yaml` and the docs list them."""
    return [
        Setting(
            field.name,
            "".join(meta.description or "" for meta in get_args(field.type)[1:] if isinstance(meta, Meta)),
            None if field.default is msgspec.NODEFAULT else field.default,
            _number_type(field.type),
        )
        for field in msgspec.structs.fields(config)
    ]


def parse_yaml(text: str | bytes, source: str) -> Any:
    """YAML 1.2, as DVC reads it: `1e-4` is a number and `no` is text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise MbrlError(f"{source} is not valid YAML; correct it. {' '.join(str(error).split())}") from error


def read_yaml(file: Path) -> Any:
    try:
        return parse_yaml(file.read_bytes(), str(file))
    except OSError as error:
        raise MbrlError(f"Cannot read the config file {file}: {error.strerror}. Check the path.") from error


S = TypeVar("S", bound=Settings)
ConfigSource = Settings | str | Path | None


@dataclass(frozen=True)
class Section(Generic[S]):
    """One command's settings. Several configs are told apart by their msgspec tag, and the first is the default."""

    name: str
    configs: tuple[type[S], ...]

    @property
    def selector(self) -> str | None:
        return self.configs[0].__struct_config__.tag_field

    @property
    def choices(self) -> dict[str, type[S]]:
        return {str(config.__struct_config__.tag): config for config in self.configs}

    @property
    def settings(self) -> dict[str, Setting]:
        """Every key that some config accepts, described by the first that does."""
        found: dict[str, Setting] = {}
        if self.selector:
            found[self.selector] = Setting(
                self.selector, f"One of {', '.join(self.choices)}.", next(iter(self.choices))
            )
        for config in self.configs:
            for setting in describe(config):
                found.setdefault(setting.name, setting)
        return found

    def choose(self, choice: object) -> type[S]:
        """The config of one of the choices, or the user's own: a subclass, or its `module:Name`."""
        if choice is None:
            return self.configs[0]
        if known := self.choices.get(str(choice).lower()):
            return known
        family = [kind for kind in self.configs[0].__mro__ if issubclass(kind, Settings)]
        base = [kind for kind in family if kind.__struct_config__.tag_field == self.selector][-1]
        is_code = isinstance(choice, type) or (base.is_extensible and isinstance(choice, str) and ":" in choice)
        if not is_code:
            own = ", or your own as module:Name" * base.is_extensible
            raise MbrlError(f"Unknown {self.selector} '{choice}'. Choose one of: {', '.join(self.choices)}{own}.")
        found = import_code(choice, "algorithm")
        if not (isinstance(found, type) and issubclass(found, base)):
            raise MbrlError(f"{reference(found)} is no config of {self.name}. Give a subclass of {base.__name__}.")
        return cast(type[S], found)

    def gather(self, source: ConfigSource, options: Mapping[str, Any]) -> tuple[type[S], dict[str, Any]]:
        """The chosen config, and the values that a file or config object and then the options set."""
        base, where = self._read(source), f"{source}: "
        choice = options.get(self.selector or "") or base.get(self.selector or "")
        config = self.choose(choice)
        given = self.check_keys(base, where, config) | self.check_keys(options, own=config)
        given.pop(self.selector or "", None)
        return config, given

    def resolve(self, source: ConfigSource = None, suited: Mapping[str, Any] | None = None, /, **options: Any) -> S:
        """Default, those `suited` to the inputs, preset, file or config object, then option.

        None leaves a value to the layer below.
        """
        config, given = self.gather(source, options)
        if foreign := sorted(given.keys() - set(config.__struct_fields__)):
            users = ", ".join(name for name, other in self.choices.items() if foreign[0] in other.__struct_fields__)
            cause = f"{self.selector} '{config().choice}' has no setting '{foreign[0]}'"
            raise MbrlError(f"{cause}. Leave it out, or use one that has: {users}.")
        preset = given.get("preset")
        if preset is not None and str(preset) not in config.presets:
            raise MbrlError(f"Unknown preset '{preset}'. Choose one of: {', '.join(config.presets) or 'none'}.")
        values = {key: value for key, value in (suited or {}).items() if key in config.__struct_fields__}
        values |= {**config.presets.get(str(preset), {}), **given}
        try:
            checked = msgspec.convert(msgspec.to_builtins(values, enc_hook=as_plain), config, strict=False)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`$.", "`")
            raise MbrlError(f"Bad {self.name} setting: {cause}. See `mbrl {self.name} --help`.") from error
        for key, value in msgspec.structs.asdict(checked).items():
            numbers = value if isinstance(value, tuple) else (value,)
            if any(isinstance(one, float) and not math.isfinite(one) for one in numbers):
                raise MbrlError(f"Bad {self.name} setting: `{key}` is {value}. Give a finite number.")
        parts = {name: import_code(values.get(name, part), name) for name, part in checked.parts.items()}
        if odd := [name for name, part in parts.items() if not callable(part)]:
            raise MbrlError(f"Bad {self.name} setting: `{odd[0]}` cannot be called. Name a class or a function.")
        return msgspec.structs.replace(checked, **parts)

    def _read(self, file: ConfigSource) -> dict[str, Any]:
        if isinstance(file, Settings):
            if file.__struct_config__.tag_field != self.selector or not (
                self.selector or isinstance(file, self.configs)
            ):
                raise MbrlError(
                    f"{type(file).__name__} is no config of {self.name}. Give a {self.configs[0].__name__}."
                )
            return file.given()
        if not isinstance(file, str | os.PathLike | None):
            raise MbrlError(f"config takes a YAML file, or an object such as mbrl.config.{self.configs[0].__name__}().")
        if not file:
            return {}
        document = read_yaml(Path(file))
        if not isinstance(document, dict) or not isinstance(document.get(self.name), dict):
            raise MbrlError(f"{file} has no '{self.name}' section. Indent the settings under a line '{self.name}:'.")
        return document[self.name]

    def check_keys(self, values: Mapping[str, Any], where: str = "", own: type[Settings] = Settings) -> dict[str, Any]:
        """Refuse keys that neither a choice nor `own` has, and return the values that are set."""
        known = dict.fromkeys([*self.settings, *own.__struct_fields__])
        values = {str(key).replace("-", "_"): value for key, value in values.items()}
        for key in values:
            if key not in known:
                close = difflib.get_close_matches(key, known, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Known settings: {', '.join(known)}."
                raise MbrlError(f"{where}{self.name} has no setting '{key}'. {hint}")
        return {key: value for key, value in values.items() if value is not None}


def as_plain(value: Any) -> Any:
    """Python callers pass NumPy values, paths and code."""
    return reference(value) if callable(value) else value.tolist() if hasattr(value, "tolist") else str(value)
