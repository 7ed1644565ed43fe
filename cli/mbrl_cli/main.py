"""The entry point. Subcommands import the library only when they run, so that `--help` is instant."""

import gc
import logging
import pkgutil
import sys

import click

from mbrl.version import __version__
from mbrl_datasets.errors import MbrlError

# In pipeline order. Only the module of the one that runs is imported.
COMMANDS = {
    "init": ("reading:init", "Write a DVC project for your own data."),
    "collect": ("running:collect", "Record a dataset from an environment."),
    "import": ("reading:import_", "Convert a dataset or plant log."),
    "inspect": ("reading:inspect", "Show what a dataset holds."),
    "data": ("data:data", "Merge, split, filter, relabel or export datasets."),
    "fit-dynamics": ("learning:fit_dynamics", "Fit a dynamics model to a dataset."),
    "train-offline": ("learning:train_offline", "Train a policy from a dataset alone."),
    "train-online": ("learning:train_online", "Train a policy in an environment."),
    "plan": ("learning:plan", "Make a planning controller from a model."),
    "evaluate": ("running:evaluate", "Score a policy in an environment or a model."),
    "play": ("running:play", "Watch a policy, or record it as MP4 or GIF."),
    "compare": ("running:compare", "Rank saved policies."),
    "sweep": ("sweep:sweep", "Run many seeds and settings."),
    "export": ("running:export", "Write a policy as ONNX or as an MLflow model."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(f"mbrl_cli.{COMMANDS[cmd_name][0]}") if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except MbrlError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            raise click.exceptions.Exit(130) from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="mbrl")
@click.option(
    "--import",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="Import this first, for a policy with your own network.",
)
def cli(modules: tuple[str, ...]) -> None:
    """From logged data to a controller you can trust.

    \b
    Example:
      mbrl collect --env Pendulum-v1 --steps 50000 --out data.h5
      mbrl train-offline data.h5 --out policy
      mbrl evaluate policy --env Pendulum-v1
    """
    for module in modules:
        from mbrl.config.user_code import import_code

        import_code(module, "module")


def main() -> None:
    for name in ("mbrl", "mbrl_datasets"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Importing torch makes a million lasting objects. Scanning them on the way, and again at exit, only costs time.
    gc.set_threshold(200_000)
    try:
        cli()
    finally:
        gc.freeze()
