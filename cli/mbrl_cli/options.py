"""Options and output that the commands share."""

import functools
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click
import msgspec

from mbrl.config.settings import Section, Setting, describe, parse_yaml

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
force_option = click.option("--force", is_flag=True, help="Replace a different finished output.")
callback_option = click.option(
    "--callback", "callbacks", metavar="MODULE:NAME", multiple=True, help="Call it with each point of the curves."
)


def metrics_option(callback: Callback) -> Callback:
    """Pass `metrics`, and afterwards cut that file down to --metrics-keys."""

    @functools.wraps(callback)
    def narrowed(metrics_keys: str | None, **arguments: Any) -> None:
        file = arguments["metrics"]
        if metrics_keys and file is None:
            raise click.UsageError("--metrics-keys needs --metrics.")
        callback(**arguments)
        if metrics_keys:
            from mbrl.runs.files import pretty_json, replace_bytes

            found, keys = msgspec.json.decode(file.read_bytes()), [key.strip() for key in metrics_keys.split(",")]
            if unknown := [key for key in keys if key not in found]:
                raise click.UsageError(f"There is no metric '{unknown[0]}', so {file} holds all: {', '.join(found)}.")
            replace_bytes(file, pretty_json({key: found[key] for key in keys}))

    narrowed = click.option("--metrics-keys", metavar="A,B", help="Write only these to --metrics.")(narrowed)
    return click.option("--metrics", type=PATH, metavar="FILE", help="Also write metrics here, for DVC.")(narrowed)


def report_options(callback: Callback) -> Callback:
    """Pass `metrics`, `plots` and `as_json`."""
    callback = json_option(callback)
    callback = click.option("--plots", type=PATH, metavar="DIR", help="Also write plots here, for DVC.")(callback)
    return metrics_option(callback)


def output_options(metavar: str) -> Decorator:
    """Pass `out` and `force`, and what `report_options` passes."""
    out = click.option("--out", type=PATH, metavar=metavar, required=True, help="Where to write the result.")
    return lambda callback: out(force_option(report_options(callback)))


def settings_options(section: Section[Any], *names: str) -> Decorator:
    """Give the named settings their own options, and add `--config` and `--set` for all of them.

    The callback gets `config` and one keyword for each setting given, ready for the command's Python twin.
    The setting `env_args` becomes the repeatable `--env-arg KEY=VALUE`.
    """

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def merged(assignments: tuple[str, ...], **arguments: Any) -> None:
            if "env_args" in names:
                arguments["env_args"] = key_values(arguments["env_args"], "--env-arg") or None
            given = {name: value for name in names if (value := arguments.pop(name)) is not None}
            given = {key.replace("-", "_"): value for key, value in key_values(assignments, "--set").items()} | given
            section.gather(arguments["config"], given)  # so that no key can stand for another argument
            callback(**arguments, **given)

        options = [_option(section.settings[name]) for name in names]
        options.append(
            click.option("--config", type=PATH, metavar="FILE", help=f"YAML with a '{section.name}' section.")
        )
        options.append(click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any setting."))
        decorated: Callback = merged
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _option(setting: Setting) -> Decorator:
    if setting.name == "env_args":
        return click.option("--env-arg", "env_args", metavar="KEY=VALUE", multiple=True, help=setting.description)
    flag = setting.name.replace("_", "-")
    if isinstance(setting.default, bool):
        return click.option(f"--{flag}/--no-{flag}", default=None, help=_help(setting))
    kind = setting.number_type or str
    return click.option(f"--{flag}", type=kind, metavar=setting.name.upper(), help=_help(setting))


def _help(setting: Setting) -> str:
    return setting.description + ("" if setting.default is None else f" [default: {setting.default}]")


def settings_command(section: Section[Any]) -> Callable[[Callback], click.Command]:
    """A click command whose help ends with every setting that `--set` reaches."""

    class WithSettings(click.Command):
        def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            shown = {parameter.name for parameter in self.params}
            first = describe(section.configs[0])
            for choice, config in section.choices.items():
                own = [row for row in describe(config) if config is section.configs[0] or row not in first]
                if rows := [(row.name, _help(row)) for row in own if row.name not in shown]:
                    with formatter.section(f"Settings for {choice}" if section.selector else "Settings"):
                        formatter.write_dl(rows)

    return click.command(section.name, cls=WithSettings)


def key_values(pairs: Iterable[str], option: str) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.UsageError(f"{option} takes KEY=VALUE, not '{pair}'.")
        values[key.strip()] = parse_yaml(text, f"{option} {pair}")
    return values


def show(metrics: Mapping[str, Any], summary: str, next_command: Iterable[object], as_json: bool) -> None:
    """Print the result: one JSON object, or the summary and the natural next command."""
    if as_json:
        click.echo(msgspec.json.encode(metrics).decode())
        return
    program, *words = map(str, next_command)
    if program == "mbrl":
        words = [*(f"--import={name}" for name in click.get_current_context().find_root().params["modules"]), *words]
    click.echo(f"{summary}\nNext: {shlex.join([program, *words])}")
