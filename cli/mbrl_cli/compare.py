"""`mbrl compare`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.compare import COMPARE
from mbrl_cli.options import PATH, report_options, settings_command, settings_options, show


@settings_command(COMPARE)
@click.argument("policies", nargs=-1, required=True)
@click.option("--dataset", type=PATH, metavar="FILE", help="A log, for FQE and to fit a model if none is given.")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model to rank the policies in.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page on the comparison.")
@report_options
@settings_options(COMPARE, "env", "env_args", "episodes", "baseline", "seed")
def command(policies: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Rank POLICIES, each a folder or module:callable, in a model. With --env, a few real episodes decide.

    \b
    Examples:
      mbrl compare cloned td3bc iql --dataset data.h5 --report compare.html
      mbrl compare runs/* --dynamics model --env Pendulum-v1 --episodes 24
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.compare import compare

    result = compare(policies, **arguments)
    if Path(result.chosen).is_dir():
        following = ["export", result.chosen, "--out", "policy.onnx"]
    else:
        following = ["evaluate", result.chosen, "--env", result.metrics.get("env", "ENV")]
    show(result.metrics, result.summary(), ["mbrl", *following], as_json)
