"""`mbrl sweep`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import mbrl
from mbrl.config.settings import ConfigSource, Section, parse_yaml
from mbrl.config.sweep import SWEEP, SWEPT_COMMANDS
from mbrl.runs.recorder import prestart
from mbrl_cli.options import PATH, output_options, settings_options, show


class _WithSweptCommand(Section[Any]):
    """--set also reaches the swept command's settings."""

    def gather(self, source: ConfigSource, options: Mapping[str, Any]) -> Any:
        from mbrl.sweeps.request import Request

        return Request.resolve(click.get_current_context().params["swept"], source, options)


@click.command("sweep")
@click.argument("swept", metavar="COMMAND", type=click.Choice(list(SWEPT_COMMANDS)))
@click.argument("dataset", type=PATH, required=False)
@output_options("DIR")
@click.option("--grid", "lists", metavar="KEY=A,B,…", multiple=True, help="Values to try. Repeatable.")
@click.option("--search", "ranges", metavar="KEY=LOW..HIGH", multiple=True, help="A range for Optuna. Repeatable.")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model for every trial.")
@settings_options(
    _WithSweptCommand(SWEEP.name, SWEEP.configs), *(name for name in SWEEP.settings if name not in ("grid", "search"))
)
def sweep(swept: str, lists: tuple[str, ...], ranges: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Run COMMAND (train-offline, train-online or fit-dynamics) with many seeds and settings, and rank them.

    --set gives a setting of COMMAND to every trial. A rerun skips finished trials, also after you add seeds or values.

    \b
    Examples:
      mbrl sweep train-offline data.h5 --grid alpha=2.5,10,40 --seeds 5 --workers 2 --out sweep
      mbrl sweep train-offline data.h5 --search learning_rate=1e-4..1e-2 --trials 20 --out search
      mbrl sweep train-online --env Pendulum-v1 --set steps=1000 --grid algo=ddpg,sddpg --out online
    """
    prestart()
    for name, pairs in (("grid", lists), ("search", ranges)):
        if pairs:
            arguments[name] = _spaces(pairs, f"--{name}")
    result = mbrl.sweep(swept, **arguments)
    best: Path | None = result.best_folder
    if swept == "fit-dynamics":
        following = ["train-offline", arguments["dataset"], "--dynamics", best, "--out", "policy"]
    elif arguments.get("env"):
        following = ["evaluate", best, "--env", arguments["env"]]
    else:
        following = ["export", best, "--out", "policy.onnx"]
    show(result.metrics, result.summary(), ["mbrl", *following], as_json)


def _spaces(pairs: tuple[str, ...], option: str) -> dict[str, Any]:
    """KEY=A,B gives a list, and KEY=LOW..HIGH stays text."""
    spaces: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or key in spaces:
            raise click.UsageError(f"{option} takes each KEY=VALUES once, not '{pair}'.")
        spaces[key] = text if ".." in text else parse_yaml(f"[{text}]", f"{option} {pair}")
    return spaces
