"""`mbrl collect`."""

from pathlib import Path
from typing import Any

from mbrl.config.collect import COLLECT
from mbrl_cli.import_ import next_command
from mbrl_cli.options import output_options, settings_command, settings_options, show


@settings_command(COLLECT)
@output_options("FILE")
@settings_options(
    COLLECT, "env", "env_args", "steps", "policy", "noise", "random_share", "sample", "workers", "scheduler", "seed"
)
def command(out: Path, as_json: bool, **arguments: Any) -> None:
    """Record a dataset from an environment, at random or with a policy.

    \b
    Examples:
      mbrl collect --env Pendulum-v1 --steps 50000 --out data.h5
      mbrl collect --env Hopper-v5 --policy policy --noise 0.1 --steps 200000 --workers 4 --out hopper.h5
      mbrl collect --env my_plant:Oven-v0 --policy my_plant:PI --steps 20000 --out oven.h5
    """
    from mbrl.runs.recorder import prestart

    prestart()
    from mbrl.api.collect import collect

    dataset = collect(out=out, **arguments)
    show(dataset.metrics, dataset.summary(), next_command(out, dataset), as_json)
