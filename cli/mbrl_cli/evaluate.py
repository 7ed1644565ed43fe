"""`mbrl evaluate`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.evaluate import EVALUATE
from mbrl_cli.options import PATH, report_options, settings_command, settings_options, show


@settings_command(EVALUATE)
@click.argument("policy")
@click.option("--dynamics", type=PATH, metavar="DIR", help="Run in this fitted model, in place of an environment.")
@report_options
@settings_options(EVALUATE, "env", "env_args", "episodes", "sample", "workers", "scheduler", "seed")
def command(policy: str, as_json: bool, **arguments: Any) -> None:
    """Score POLICY: a policy folder, module:callable, or random.

    \b
    Examples:
      mbrl evaluate policy --env Pendulum-v1 --episodes 100 --seed 1000
      mbrl evaluate policy --dynamics model
      mbrl evaluate my_plant:PI --env my_plant:Oven-v0
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.evaluate import evaluate

    evaluation = evaluate(policy, **arguments)
    if Path(policy).is_dir():
        following = ["export", policy, "--out", "policy.onnx"]
    else:
        env = evaluation.metrics.get("env", "ENV")
        following = ["collect", "--env", env, "--policy", policy, "--steps", "50000", "--out", "data.h5"]
    show(evaluation.metrics, evaluation.summary(), ["mbrl", *following], as_json)
