"""`mbrl play`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.play import PLAY
from mbrl_cli.options import PATH, force_option, json_option, metrics_option, settings_command, settings_options, show


@settings_command(PLAY)
@click.argument("policy")
@click.option("--out", type=PATH, metavar="FILE.mp4|FILE.gif", help="Record here, with no display needed.")
@force_option
@metrics_option
@json_option
@settings_options(PLAY, "env", "env_args", "episodes", "sample", "seed")
def command(policy: str, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Watch POLICY, a policy folder, module:callable or random, in a window or as a recording.

    \b
    Examples:
      mbrl play policy
      mbrl play policy --env Pendulum-v1 --episodes 3 --out pendulum.mp4
      mbrl play random --env mpe2.simple_spread_v4 --out spread.gif
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.play import play

    playback = play(policy, out=out, **arguments)
    show(playback.metrics, playback.summary(), ["mbrl", "evaluate", policy, "--env", playback.metrics["env"]], as_json)
