"""What a sweep is asked to do: its own settings, and those that its trials share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mbrl.config.settings import PARTS, ConfigSource, Section, Settings, read_yaml
from mbrl.config.sweep import SWEEP, SWEPT_COMMANDS, SweepConfig
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.config.user_code import import_code
from mbrl.runs.files import plain
from mbrl.runs.record import Identity
from mbrl.sweeps.points import Grid, Point, Search
from mbrl_datasets.errors import MbrlError

# These decide which trials there are, not what any one of them does.
_PLAN_SETTINGS = ("grid", "search", "trials", "batch", "seeds", "seed")


@dataclass(frozen=True)
class Request:
    section: Section[Any]
    config: SweepConfig
    fixed: dict[str, Any]

    @classmethod
    def resolve(cls, command: str, file: ConfigSource, options: Mapping[str, Any]) -> "Request":
        """Options that the sweep does not know go to every trial. A file may have a section for each."""
        if command not in SWEPT_COMMANDS:
            raise MbrlError(f"Cannot sweep '{command}'. Choose one of: {', '.join(SWEPT_COMMANDS)}.")
        if not isinstance(options.get("env"), str | None):
            raise MbrlError("A sweep takes an environment's id, such as my_module:MyEnv-v0. Register it to get one.")
        section, document = SWEPT_COMMANDS[command], _read(file, command)
        for_trials = {name: value for name, value in options.items() if name not in SWEEP.settings}
        in_file, selector = document.get(command) or {}, section.selector or ""
        chosen = section.choose(for_trials.get(selector) or in_file.get(selector))
        fixed = section.check_keys(in_file, f"{file}: ", chosen) | section.check_keys(for_trials, "", chosen)
        inherited = {name: fixed.pop(name) for name in SWEEP.settings if name in fixed}
        own = {name: value for name, value in options.items() if name in SWEEP.settings and value is not None}
        for name in ("grid", "search"):
            if isinstance(own.get(name), Mapping):
                own[name] = {
                    key: [*values] if isinstance(values, range) else values for key, values in own[name].items()
                }
        config = SWEEP.resolve(**inherited | SWEEP.check_keys(document.get("sweep") or {}, f"{file}: ") | own)
        swept = section.check_keys(config.grid | config.search, "", chosen)
        if reserved := sorted(swept.keys() & {"seed", "workers", "scheduler", "env"}):
            raise MbrlError(f"{reserved[0]} cannot be swept. Use --{reserved[0].replace('seed', 'seeds')}.")
        if selector in fixed and isinstance(fixed[selector], type):
            fixed[selector] = chosen().choice
        return cls(section, config, plain(fixed))

    @property
    def own_code(self) -> list[Any]:
        """The user's algorithms, networks, losses and equations that any trial runs."""
        lists = {name: [value] for name, value in self.fixed.items()} | self.config.grid | self.config.search
        named = [value for name in ("algo", "algos", "equation", *PARTS) for value in lists.get(name, ())]
        named += [value.get("equation") for value in lists.get("model_settings", ()) if isinstance(value, dict)]
        names = [one for value in named for one in (value if isinstance(value, list) else [value])]
        return [import_code(name, "code") for name in names if ":" in str(name)]

    @property
    def seeds(self) -> range:
        return range(self.config.seed, self.config.seed + self.config.seeds)

    def points(self) -> Grid | Search:
        return (Search if self.config.search else Grid)(self.config, lambda point: self.settings_for(point, 0))

    def settings_for(self, point: Point, seed: int) -> dict[str, Any]:
        task = {"env": self.config.env, "env_args": self.config.env_args} if self.section is TRAIN_ONLINE else {}
        return self.section.resolve(**self.fixed | task | point | {"seed": seed}).as_dict()


def _read(file: ConfigSource, command: str) -> dict[str, Any]:
    if isinstance(file, Settings):
        return {"sweep" if isinstance(file, SweepConfig) else command: file.given()}
    if file is None:
        return {}
    document = read_yaml(Path(file))
    sections = {name: document.get(name) for name in ("sweep", command)} if isinstance(document, dict) else {}
    if not any(sections.values()) or not all(isinstance(value, dict | None) for value in sections.values()):
        raise MbrlError(f"{file} needs a 'sweep' or a '{command}' section. Indent the settings under such a line.")
    return sections


def same_trials(before: Identity, now: Identity) -> bool:
    """Whether a point and seed mean the same in both sweeps."""
    parts = [
        (side.command, side.version, side.inputs, {**side.settings, **dict.fromkeys(_PLAN_SETTINGS)})
        for side in (before, now)
    ]
    return parts[0] == parts[1]


def extends(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether the sweep with the settings `now` has every trial of the one `before`."""
    if before["search"] or now["search"]:
        return before["trials"] <= now["trials"] and {**before, "trials": 0} == {**now, "trials": 0}
    return (
        now["seed"] <= before["seed"] <= now["seed"] + now["seeds"] - before["seeds"]
        and before["grid"].keys() == now["grid"].keys()
        and all(value in now["grid"][name] for name, values in before["grid"].items() for value in values)
    )
