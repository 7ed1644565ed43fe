"""Typed settings, and how defaults, presets, files and options combine into them."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta

from mbrl_datasets.errors import MbrlError

Presets = Mapping[str, Mapping[str, Any]]


def about(description: str) -> Meta:
    return Meta(description=description)


Seed = Annotated[int, Meta(ge=0, lt=2**32), about("Fixes all randomness.")]
Device = Annotated[str, about("auto, cpu, cuda or cuda:N.")]
Precision = Annotated[Literal["auto", "fp32", "bf16"], about("auto, fp32 or bf16, for hidden layers.")]
Compile = Annotated[Literal["auto", "on", "off"], about("auto compiles runs long enough to repay it.")]
CriticNorm = Annotated[Literal["none", "last", "layer"], about("none, last or layer: what is normalised.")]
EnvArgs = Annotated[dict[str, Any], about("Keyword arguments for the environment.")]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every config. A default of None means that the value follows the data."""

    presets: ClassVar[Presets] = {}

    @property
    def choice(self) -> str:
        """Its name among its section's algorithms or models."""
        return str(self.__struct_config__.tag)

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        usual = msgspec.structs.asdict(type(self)())
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value != usual[name]}

    def as_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))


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

    def resolve(self, file: str | Path | None = None, suited: Mapping[str, Any] | None = None, /, **options: Any) -> S:
        """Default, those `suited` to the inputs, preset, file, then option. None leaves a value to the layer below."""
        given = self.check_keys(self._read(Path(file)), f"{file}: ") if file else {}
        given |= self.check_keys(options)
        choice = str(given.pop(self.selector, next(iter(self.choices)))).lower() if self.selector else "None"
        if self.selector and choice not in self.choices:
            raise MbrlError(f"Unknown {self.selector} '{choice}'. Choose one of: {', '.join(self.choices)}.")
        config = self.choices[choice] if self.selector else self.configs[0]
        if foreign := sorted(given.keys() - set(config.__struct_fields__)):
            users = ", ".join(name for name, other in self.choices.items() if foreign[0] in other.__struct_fields__)
            raise MbrlError(
                f"{self.selector} '{choice}' has no setting '{foreign[0]}'. Leave it out, or use one that has: {users}."
            )
        preset = given.get("preset")
        if preset is not None and str(preset) not in config.presets:
            raise MbrlError(f"Unknown preset '{preset}'. Choose one of: {', '.join(config.presets) or 'none'}.")
        values = {key: value for key, value in (suited or {}).items() if key in config.__struct_fields__}
        values |= {**config.presets.get(str(preset), {}), **given}
        try:
            checked = msgspec.convert(msgspec.to_builtins(values, enc_hook=_plain), config, strict=False)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`$.", "`")
            raise MbrlError(f"Bad {self.name} setting: {cause}. See `mbrl {self.name} --help`.") from error
        for key, value in msgspec.structs.asdict(checked).items():
            parts = value if isinstance(value, tuple) else (value,)
            if any(isinstance(part, float) and not math.isfinite(part) for part in parts):
                raise MbrlError(f"Bad {self.name} setting: `{key}` is {value}. Give a finite number.")
        return checked

    def _read(self, file: Path) -> dict[str, Any]:
        document = read_yaml(file)
        if not isinstance(document, dict) or not isinstance(document.get(self.name), dict):
            raise MbrlError(f"{file} has no '{self.name}' section. Indent the settings under a line '{self.name}:'.")
        return document[self.name]

    def check_keys(self, values: Mapping[str, Any], where: str = "") -> dict[str, Any]:
        """Refuse unknown keys, and return the values that are set."""
        known = self.settings
        values = {str(key).replace("-", "_"): value for key, value in values.items()}
        for key in values:
            if key not in known:
                close = difflib.get_close_matches(key, known, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Known settings: {', '.join(known)}."
                raise MbrlError(f"{where}{self.name} has no setting '{key}'. {hint}")
        return {key: value for key, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    """Python callers pass NumPy values and paths."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
