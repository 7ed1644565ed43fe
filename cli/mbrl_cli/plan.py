"""`mbrl plan`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.plan import PLAN
from mbrl_cli.options import PATH, output_options, settings_command, settings_options, show


@settings_command(PLAN)
@click.argument("model", type=PATH)
@output_options("DIR")
@settings_options(PLAN, "method", "cost", "horizon", "seed")
def command(model: Path, out: Path, as_json: bool, **arguments: Any) -> None:
    """Make a policy that plans ahead inside MODEL, a folder from fit-dynamics.

    \b
    Examples:
      mbrl plan model --out planner
      mbrl plan model --method sampling --cost "(level - 2)**2 + 0.01*pump**2" --out planner
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.plan import plan

    policy = plan(model, out, **arguments)
    where = ["--env", policy.info.env_id] if policy.info.env_id else ["--dynamics", model]
    show(policy.metrics, policy.summary(), ["mbrl", "evaluate", out, *where, "--episodes", "10"], as_json)
