"""From logged data to a controller you can trust. Names load on first use, since torch is slow to import."""

import importlib
import os
import sys
from typing import Any

from mbrl.version import __version__ as __version__

# OpenMP threads spin for milliseconds by default, which starves a second run on the same cores.
# Much less than this, and waking them slows a lone run.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Makes gymnasium.make("mbrl/Reach-v0") work. The command line waits until it needs an environment, to start faster.
if "mbrl_cli" not in sys.modules:
    importlib.import_module("mbrl.envs")

_RUNNING = ("collect", "compare", "evaluate", "export", "play")
_LEARNING = ("fit_dynamics", "plan", "train_offline", "train_online")
_EDITS = ("export_dataset", "filter_dataset", "merge_datasets", "relabel_dataset", "split_dataset")
_EXPORTS = {
    **{name: f"mbrl.api.{name}" for name in _RUNNING + _LEARNING},
    **dict.fromkeys(_EDITS, "mbrl.data.editing"),
    "Dataset": "mbrl_datasets.dataset",
    "Evaluation": "mbrl.api.evaluate",
    "MbrlError": "mbrl_datasets.errors",
    "Model": "mbrl.dynamics.model",
    "ModelEnv": "mbrl.dynamics.env",
    "Policy": "mbrl.policies.policy",
    "import_dataset": "mbrl.api.reading",
    "init": "mbrl.project.init",
    "inspect_dataset": "mbrl.api.reading",
    "load_dataset": "mbrl.data.loading",
    "load_model": "mbrl.dynamics.loading",
    "load_policy": "mbrl.policies.loading",
    "sweep": "mbrl.sweeps.sweep",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'mbrl' has no attribute '{name}'")
    return getattr(importlib.import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
