"""The commands that put a policy to work."""

from pathlib import Path
from typing import Any

import click

import mbrl
from mbrl.config.episodes import COLLECT, COMPARE, EVALUATE, PLAY
from mbrl.config.export import EXPORT
from mbrl.runs.recorder import prestart
from mbrl_cli import options
from mbrl_cli.options import PATH, output_options, report_options, settings_command, settings_options, show
from mbrl_cli.reading import next_command


@settings_command(COLLECT)
@output_options("FILE")
@settings_options(
    COLLECT, "env", "env_args", "steps", "policy", "noise", "random_share", "sample", "workers", "scheduler", "seed"
)
def collect(out: Path, as_json: bool, **arguments: Any) -> None:
    """Record a dataset from an environment, at random or with a policy.

    \b
    Examples:
      mbrl collect --env Pendulum-v1 --steps 50000 --out data.h5
      mbrl collect --env Hopper-v5 --policy policy --noise 0.1 --steps 200000 --workers 4 --out hopper.h5
      mbrl collect --env my_plant:Oven-v0 --policy my_plant:PI --steps 20000 --out oven.h5
    """
    prestart()
    dataset = mbrl.collect(out=out, **arguments)
    show(dataset.metrics, dataset.summary(), next_command(out, dataset), as_json)


@settings_command(EVALUATE)
@click.argument("policy")
@click.option("--dynamics", type=PATH, metavar="DIR", help="Run in this fitted model, in place of an environment.")
@report_options
@settings_options(EVALUATE, "env", "env_args", "episodes", "sample", "workers", "scheduler", "seed")
def evaluate(policy: str, as_json: bool, **arguments: Any) -> None:
    """Score POLICY: a policy folder, module:callable, or random.

    \b
    Examples:
      mbrl evaluate policy --env Pendulum-v1 --episodes 100 --seed 1000
      mbrl evaluate policy --dynamics model
      mbrl evaluate my_plant:PI --env my_plant:Oven-v0
    """
    prestart()
    evaluation = mbrl.evaluate(policy, **arguments)
    if Path(policy).is_dir():
        following = ["export", policy, "--out", "policy.onnx"]
    else:
        env = evaluation.metrics.get("env", "ENV")
        following = ["collect", "--env", env, "--policy", policy, "--steps", "50000", "--out", "data.h5"]
    show(evaluation.metrics, evaluation.summary(), ["mbrl", *following], as_json)


@settings_command(PLAY)
@click.argument("policy")
@click.option("--out", type=PATH, metavar="FILE.mp4|FILE.gif", help="Record here, with no display needed.")
@options.force_option
@options.metrics_option
@options.json_option
@settings_options(PLAY, "env", "env_args", "episodes", "sample", "seed")
def play(policy: str, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Watch POLICY, a policy folder, module:callable or random, in a window or as a recording.

    \b
    Examples:
      mbrl play policy
      mbrl play policy --env Pendulum-v1 --episodes 3 --out pendulum.mp4
      mbrl play random --env mpe2.simple_spread_v4 --out spread.gif
    """
    prestart()
    playback = mbrl.play(policy, out=out, **arguments)
    show(playback.metrics, playback.summary(), ["mbrl", "evaluate", policy, "--env", playback.metrics["env"]], as_json)


@settings_command(COMPARE)
@click.argument("policies", nargs=-1, required=True)
@click.option("--dataset", type=PATH, metavar="FILE", help="A log, for FQE and to fit a model if none is given.")
@click.option("--dynamics", type=PATH, metavar="DIR", help="A fitted model to rank the policies in.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page on the comparison.")
@report_options
@settings_options(COMPARE, "env", "env_args", "episodes", "baseline", "seed")
def compare(policies: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Rank POLICIES, each a folder or module:callable, in a model. With --env, a few real episodes decide.

    \b
    Examples:
      mbrl compare cloned td3bc iql --dataset data.h5 --report compare.html
      mbrl compare runs/* --dynamics model --env Pendulum-v1 --episodes 24
    """
    prestart()
    result = mbrl.compare(policies, **arguments)
    if Path(result.chosen).is_dir():
        following = ["export", result.chosen, "--out", "policy.onnx"]
    else:
        following = ["evaluate", result.chosen, "--env", result.metrics.get("env", "ENV")]
    show(result.metrics, result.summary(), ["mbrl", *following], as_json)


@settings_command(EXPORT)
@click.argument("policy")
@click.option("--out", type=PATH, metavar="FILE.onnx", help="Where to write it. For mlflow, an optional folder.")
@options.force_option
@options.metrics_option
@options.json_option
@settings_options(EXPORT, "format", "agent")
def export(policy: str, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Write POLICY in a form that runs without torch, with its normalisation, history and bounds inside.

    \b
    Examples:
      mbrl export policy --out policy.onnx
      mbrl export policy --format mlflow --out served
      mbrl export team --agent agent_0 --out agent_0.onnx
    """
    result = mbrl.export(policy, out, **arguments)
    if result.metrics["format"] == "onnx":
        following = ["mbrl", "export", policy, "--format", "mlflow"]
    else:
        model = str(out or result.metrics["model_uri"])
        following = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    show(result.metrics, result.summary(), following, as_json)
