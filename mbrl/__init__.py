"""From logged data to a controller you can trust. Names load on first use, since torch is slow to import."""

import importlib
import os
import sys

import lazy_loader

# OpenMP threads spin for milliseconds by default, which starves a second run on the same cores.
# Much less than this, and waking them slows a lone run.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Makes gymnasium.make("mbrl/Reach-v0") work. The command line waits until it needs an environment, to start faster.
if "mbrl_cli" not in sys.modules:
    importlib.import_module("mbrl.envs")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # __init__.pyi lists the names
