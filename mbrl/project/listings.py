"""Writes params.yaml and docs/reference/settings.md from the typed configs: `python -m mbrl.project.listings`."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

import mbrl.config
from mbrl.config.settings import Section, Setting, describe
from mbrl.runs.files import to_json
from mbrl.version import __version__

# What the demo sets. Its sections are the pipeline's.
DEMO: dict[str, dict[str, Any]] = {
    "collect": {"steps": 50_000},
    "import": {},
    "fit-dynamics": {},
    "train-offline": {},
    "train-online": {"steps": 1000},
    "evaluate": {"seed": 1000},
}

_PARAMS_HEAD = f"""\
# Settings of the stages in dvc.yaml. null keeps the default, which the comment gives in [brackets].
# Try one with `dvc exp run -S train-offline.seed=1`.
version: {__version__}  # Change it after upgrading mbrl, so that every stage runs again.
env: Pendulum-v1  # Gymnasium id, such as my_module:MyEnv-v0.
"""
_DOCS_HEAD = """\
# Settings

Set any of these with `--set KEY=VALUE`, as a keyword in Python, or in the command's section of a `--config` file.
An option overrides the file, the file overrides a preset, and a preset overrides the default. Unknown keys are errors.
A blank default follows the data or leaves the feature off. `make settings` writes this page and `params.yaml`.
"""


def sections() -> dict[str, Section[Any]]:
    modules = [
        importlib.import_module(f"mbrl.config.{each.name}") for each in pkgutil.iter_modules(mbrl.config.__path__)
    ]
    found = {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Section)}
    return dict(sorted(found.items()))


def params_yaml() -> str:
    lines, known = [_PARAMS_HEAD.rstrip()], sections()
    for name, given in DEMO.items():
        lines += ["", f"{name}:"]
        for key in known[name].settings:
            if key != "env" or name == "import":
                setting, *others = variants = _variants(known[name], key)
                users = [choice for choices in variants.values() for choice in choices]
                only = f"{', '.join(users)}: " if 0 < len(users) < len(known[name].choices) else ""
                default = f" [{setting[1]}]" if setting[1] and not others else ""
                lines.append(f"  {key}: {_text(given.get(key)) or 'null'}  # {only}{setting[0]}{default}")
    return "\n".join(lines) + "\n"


def settings_page() -> str:
    lines = [_DOCS_HEAD.rstrip()]
    for name, section in sections().items():
        lines += ["", f"## {name}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for key in section.settings:
            for (description, default), users in _variants(section, key).items():
                only = f"{', '.join(users)}: " if 0 < len(users) < len(section.choices) else ""
                meaning = f"{only}{description}".replace("|", "\\|")
                lines.append(f"| `{key}` | {default and f'`{default}`'} | {meaning} |")
    return "\n".join(lines) + "\n"


def _variants(section: Section[Any], key: str) -> dict[tuple[str, str], list[str]]:
    """Each description and default that a key has, with the algorithms or models that have it so."""
    found: dict[tuple[str, str], list[str]] = {}
    for choice, config in section.choices.items():
        own: list[Setting] = [section.settings[key]] if key == section.selector else describe(config)
        for setting in own:
            if setting.name == key:
                found.setdefault((setting.description, _text(setting.default)), []).append(choice)
    return found


def _text(value: Any) -> str:
    return "" if value in (None, (), {}) else value if isinstance(value, str) else to_json(value).decode()


LISTINGS = {"params.yaml": params_yaml, "docs/reference/settings.md": settings_page}

if __name__ == "__main__":
    for file, render in LISTINGS.items():
        Path(file).write_text(render(), encoding="utf-8")
