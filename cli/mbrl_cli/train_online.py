"""`mbrl train-online`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.train_online import TRAIN_ONLINE
from mbrl_cli.options import PATH, output_options, settings_command, settings_options, show

_OPTIONS = (
    *("env", "env_args", "steps", "algo", "preset", "model", "noise", "n_step", "prioritised", "hindsight"),
    *("eval_episodes", "target_return", "keep_policies", "workers", "scheduler", "seed", "device"),
)


@settings_command(TRAIN_ONLINE)
@output_options("DIR")
@click.option("--dataset", type=PATH, metavar="FILE", help="Logged steps to learn from as well.")
@click.option("--demonstrations", type=PATH, metavar="FILE", help="Further logged steps, which AWAC clones first.")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model to start the simulator with.")
@click.option("--from", "from_policy", type=PATH, metavar="POLICY", help="A saved policy to fine-tune.")
@click.option("--save-dataset", type=PATH, metavar="FILE", help="Also write the run's real steps as a dataset.")
@settings_options(TRAIN_ONLINE, *_OPTIONS)
def command(out: Path, as_json: bool, **arguments: Any) -> None:
    """Train a policy in an environment, from --steps real steps, or fewer with --target-return.

    \b
    Examples:
      mbrl train-online --env Pendulum-v1 --steps 1000 --out policy
      mbrl train-online --env CartPole-v1 --algo ppo --steps 100000 --target-return 500 --out policy
      mbrl train-online --env Pendulum-v1 --algo sac --steps 10000 --save-dataset replay.h5 --out expert
      mbrl train-online --env Hopper-v5 --steps 20000 --from offline --dataset hopper.h5 --out tuned
      mbrl train-online --env Pendulum-v1 --preset paper --model nodae --out paper
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.train_online import train_online

    policy = train_online(out=out, **arguments)
    show(policy.metrics, policy.summary(), ["mbrl", "evaluate", out, "--env", policy.info.env_id], as_json)
