"""The commands that read sources in any format: `import`, `inspect` and `init`."""

import functools
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

import mbrl
from mbrl.config.data import IMPORT
from mbrl.runs.recorder import prestart
from mbrl_cli import options
from mbrl_cli.options import PATH, Callback, output_options, report_options, settings_options, show
from mbrl_datasets.errors import ColumnsNeeded

if TYPE_CHECKING:
    from mbrl_datasets.dataset import Dataset

ROLES = ("observation", "action", "context", "setpoint")
_REPEATABLE = (*ROLES, "action_bounds", "keys")
_SINGLE = [name for name in IMPORT.settings if name not in (*_REPEATABLE, "discrete")]


class ReadingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let `--action-bounds -2 2` take all the numbers that follow it."""
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--action-bounds"] and re.fullmatch(r"[-+]?\.?\d[-+\d.,:eE]*", word):
                joined[-1] += f" {word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def reading_options(callback: Callback) -> Callback:
    """Every import setting as an option. The callback gets `config` and the settings given."""

    @functools.wraps(callback)
    def merged(**arguments: Any) -> None:
        repeated = {name: values for name in _REPEATABLE if (values := arguments.pop(f"every_{name}"))}
        if not all("=" in pair for pair in repeated.get("keys", ())):
            raise click.UsageError("--key takes FIELD=NAME, as in --key observations=x.")
        if "keys" in repeated:
            repeated["keys"] = dict(pair.split("=", 1) for pair in repeated["keys"])
        if (discrete := arguments.pop("is_discrete")) is not None:
            repeated["discrete"] = discrete
        callback(**arguments | repeated)

    wrapped = settings_options(IMPORT, *_SINGLE)(merged)
    described = {name: setting.description for name, setting in IMPORT.settings.items()}
    wrapped = click.option("--discrete/--no-discrete", "is_discrete", default=None, help=described["discrete"])(wrapped)
    for name in reversed(_REPEATABLE):
        flag, metavar = {"keys": ("--key", "FIELD=NAME"), "action_bounds": ("--action-bounds", "LOW,HIGH")}.get(
            name, (f"--{name}", "COLUMN")
        )
        help_text = f"{described[name]} Repeatable."
        wrapped = click.option(flag, f"every_{name}", metavar=metavar, multiple=True, help=help_text)(wrapped)
    return wrapped


def next_command(path: object, dataset: "Dataset") -> list[object]:
    spaces = dataset.spaces
    if spaces.agents or spaces.is_pixels:
        algo = "masac" if spaces.agents else "rig" if "desired_goal" in dict(spaces.image_shapes) else "curl"
        env = dataset.metadata.env_id or "ENV"
        return ["mbrl", "train-online", "--env", env, "--algo", algo, "--steps", 20000, "--out", "policy"]
    trainable = dataset.rewards is not None and dataset.rewards.any() and not dataset.spaces.discrete_actions
    stage, out = ("train-offline", "policy") if trainable else ("fit-dynamics", "model")
    return ["mbrl", stage, path, "--out", out]


@click.command("import", cls=ReadingCommand)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@output_options("FILE")
@reading_options
def import_(sources: tuple[str, ...], out: Path, as_json: bool, **arguments: Any) -> None:
    """Convert datasets or plant logs into one dataset file.

    A SOURCE is a file or folder, recognised by its content: D4RL, Minari, d3rlpy, tianshou, stable-baselines,
    imitation, robomimic, LeRobot, home-made HDF5, .npz or .mat, or a CSV, TSV, Parquet or xlsx table. It may also be
    d4rl:NAME or minari:ID. For a table, leave out the columns to have them listed.

    \b
    Examples:
      mbrl import pendulum.h5 --env Pendulum-v1 --out data.h5
      mbrl import d4rl:hopper-medium-v2 --out hopper.h5
      mbrl import log.csv --time time --observation 'T in' --setpoint T_set --action valve \\
          --action-bounds 0,100 --reward '-abs(`T in` - T_set) - 0.01*valve' --out plant.h5
    """
    prestart()
    dataset = mbrl.import_dataset(sources, out, **arguments)
    show(dataset.metrics, dataset.summary(), next_command(out, dataset), as_json)


@click.command("inspect", cls=ReadingCommand)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write one self-contained page with plots.")
@options.force_option
@report_options
@reading_options
def inspect(sources: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Show what a dataset holds, and what is odd about it.

    It reads whatever `mbrl import` reads, with the same options, and changes nothing. Rows count from 0.

    \b
    Examples:
      mbrl inspect data.h5 --report data.html
      mbrl inspect log.csv
      mbrl inspect log.csv --time time --observation T1 --action Q1
    """
    try:
        inspection = mbrl.inspect_dataset(sources, **arguments)
    except ColumnsNeeded as listing:
        if any(arguments.get(name) for name in ("report", "metrics", "plots", "observation", "action")):
            raise
        click.echo(msgspec.json.encode(listing.metrics).decode() if as_json else str(listing))
        return
    following = next_command(sources[0], inspection.dataset)
    if len(sources) > 1 or arguments.keys() - {"report", "force", "metrics", "plots", "config"} or arguments["config"]:
        following = ["mbrl", "import", *_reading_words(sys.argv[2:]), "--out", "data.h5"]
    show(inspection.metrics, inspection.summary(), following, as_json)


def _reading_words(words: list[str]) -> list[str]:
    """The command line without the options that name this command's outputs."""
    outputs = ("--report", "--metrics", "--metrics-keys", "--plots")
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if before not in outputs and not word.startswith((*outputs, "--force"))]


@click.command("init", cls=ReadingCommand)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--dataset", metavar="FILE", multiple=True, help="Your data: anything that `mbrl import` reads.")
@click.option("--online/--no-online", default=None, help="Also train in --env. On by default only without --dataset.")
@options.json_option
@reading_options
def init(folder: Path, as_json: bool, **arguments: Any) -> None:
    """Write a DVC project in DIR, for your own data, your own environment, or both.

    With --dataset, DVC tracks that file, the pipeline imports it, and the options of `mbrl import` say how. A file
    outside DIR is copied to DIR/data. Otherwise the pipeline collects from --env, which is Pendulum-v1 by default.
    Without an environment, the fitted model scores the policy.

    \b
    Examples:
      mbrl init project --env my_module:MyEnv-v0
      mbrl init project --dataset robot.h5
      mbrl init project --dataset log.csv --time time --observation T --setpoint T_set --action valve \\
          --reward '-abs(T - T_set)'
    """
    project = mbrl.init(folder, **arguments)
    if not find_spec("dvc"):
        click.echo("DVC is not installed. To run the project, first: pip install dvc", err=True)
    show(project.metrics, project.summary(), ["dvc", "--cd", folder, "repro"], as_json)
