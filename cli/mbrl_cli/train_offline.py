"""mbrl train-offline"""

from pathlib import Path
from typing import Any

import click

from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl_cli.options import PATH, output_options, settings_command, settings_options, show


@settings_command(TRAIN_OFFLINE)
@click.argument("dataset", type=PATH)
@output_options("DIR")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model. Without it, one is fitted.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page on the candidates.")
@settings_options(TRAIN_OFFLINE, "algo", "alpha", "preset", "updates", "minutes", "move_penalty", "seed", "device")
def command(dataset: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Train a policy from DATASET alone, and keep the best candidate that a dynamics model can vouch for.

    \b
    Example:
      mbrl train-offline data.h5 --out policy
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.train_offline import train_offline

    policy = train_offline(dataset, out, **options)
    evaluate = ["evaluate", out, "--env", policy.info.env_id]
    following = evaluate if policy.info.env_id else ["export", out, "--out", out.with_name(f"{out.name}.onnx")]
    show(policy.metrics, policy.summary(), ["mbrl", *following], as_json)
