"""`mbrl export`."""

from pathlib import Path
from typing import Any

import click

from mbrl.config.export import EXPORT
from mbrl_cli.options import PATH, force_option, json_option, metrics_option, settings_command, settings_options, show


@settings_command(EXPORT)
@click.argument("policy")
@click.option("--out", type=PATH, metavar="FILE.onnx", help="Where to write it. For mlflow, an optional folder.")
@force_option
@metrics_option
@json_option
@settings_options(EXPORT, "format", "agent")
def command(policy: str, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Write POLICY in a form that runs without torch, with its normalisation, history and bounds inside.

    \b
    Examples:
      mbrl export policy --out policy.onnx
      mbrl export policy --format mlflow --out served
      mbrl export team --agent agent_0 --out agent_0.onnx
    """
    from mbrl.api.export import export

    result = export(policy, out, **arguments)
    if result.metrics["format"] == "onnx":
        following = ["mbrl", "export", policy, "--format", "mlflow"]
    else:
        model = str(out or result.metrics["model_uri"])
        following = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    show(result.metrics, result.summary(), following, as_json)
