"""The commands that make a model or a policy."""

from pathlib import Path
from typing import Any

import click

import mbrl
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.dynamics import FIT_DYNAMICS
from mbrl.config.plan import PLAN
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.runs.recorder import prestart
from mbrl_cli.options import PATH, callback_option, output_options, settings_command, settings_options, show


@settings_command(FIT_DYNAMICS)
@click.argument("dataset", type=PATH)
@output_options("DIR")
@click.option("--validate", type=PATH, metavar="DATASET", help="Report errors on this data, which is never fitted.")
@callback_option
@settings_options(FIT_DYNAMICS, "model", "history", "rollout", "updates", "equation", "seed", "device")
def fit_dynamics(dataset: Path, out: Path, as_json: bool, **arguments: Any) -> None:
    """Fit a dynamics model to DATASET, and report how far it can be trusted.

    \b
    Examples:
      mbrl fit-dynamics data.h5 --out model --plots plots
      mbrl fit-dynamics monday.h5 --validate tuesday.h5 --out model
      mbrl fit-dynamics tank.h5 --model priorgbm --equation my_plant:tank --out model
    """
    prestart()
    model = mbrl.fit_dynamics(dataset, out, **arguments)
    following: list[object] = ["mbrl", "train-offline", dataset, "--dynamics", out, "--out", "policy"]
    if not (model.trust.usable and model.has_reward):
        following = ["mbrl", "inspect", dataset, "--report", "report.html"]
    show(model.metrics, model.summary(), following, as_json)


@settings_command(TRAIN_OFFLINE)
@click.argument("dataset", type=PATH)
@output_options("DIR")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model. Without it, one is fitted.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page on the candidates.")
@callback_option
@settings_options(
    TRAIN_OFFLINE, "algo", "alpha", "preset", "updates", "minutes", "move_penalty", "env", "env_args", "seed", "device"
)
def train_offline(dataset: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Train a policy from DATASET alone, and keep the best candidate that a dynamics model can vouch for.

    \b
    Examples:
      mbrl train-offline data.h5 --out policy
      mbrl train-offline data.h5 --algo my_file:MyAlgorithm --env Pendulum-v1 --out policy
    """
    prestart()
    policy = mbrl.train_offline(dataset, out, **options)
    env = options.get("env") or policy.info.env_id
    following = ["evaluate", out, "--env", env] if env else ["export", out, "--out", out.with_name(f"{out.name}.onnx")]
    show(policy.metrics, policy.summary(), ["mbrl", *_imports(policy), *following], as_json)


_ONLINE_OPTIONS = (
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
@callback_option
@settings_options(TRAIN_ONLINE, *_ONLINE_OPTIONS)
def train_online(out: Path, as_json: bool, **arguments: Any) -> None:
    """Train a policy in an environment, from --steps real steps, or fewer with --target-return.

    \b
    Examples:
      mbrl train-online --env Pendulum-v1 --steps 1000 --out policy
      mbrl train-online --env CartPole-v1 --algo ppo --steps 100000 --target-return 500 --out policy
      mbrl train-online --env Pendulum-v1 --algo sac --steps 10000 --save-dataset replay.h5 --out expert
      mbrl train-online --env Hopper-v5 --steps 20000 --from offline --dataset hopper.h5 --out tuned
      mbrl train-online --env Pendulum-v1 --preset paper --model nodae --out paper
    """
    prestart()
    policy = mbrl.train_online(out=out, **arguments)
    show(
        policy.metrics,
        policy.summary(),
        ["mbrl", *_imports(policy), "evaluate", out, "--env", policy.info.env_id],
        as_json,
    )


@settings_command(PLAN)
@click.argument("model", type=PATH)
@output_options("DIR")
@settings_options(PLAN, "method", "cost", "horizon", "seed")
def plan(model: Path, out: Path, as_json: bool, **arguments: Any) -> None:
    """Make a policy that plans ahead inside MODEL, a folder from fit-dynamics.

    \b
    Examples:
      mbrl plan model --out planner
      mbrl plan model --method sampling --cost "(level - 2)**2 + 0.01*pump**2" --out planner
    """
    prestart()
    policy = mbrl.plan(model, out, **arguments)
    where = ["--env", policy.info.env_id] if policy.info.env_id else ["--dynamics", model]
    show(policy.metrics, policy.summary(), ["mbrl", "evaluate", out, *where, "--episodes", "10"], as_json)


def _imports(policy: "mbrl.Policy") -> list[str]:
    return [f"--import={module}" for module in policy.modules]
