"""Where and how repeatably torch runs."""

import contextlib
import itertools
from collections.abc import Iterator

import torch

from mbrl.runs.cores import cpu_quota
from mbrl_datasets.errors import MbrlError

CPU = torch.device("cpu")


def resolve_device(name: str) -> torch.device:
    if name.lower() == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = ["cpu"]
    if name.lower() != "cpu" and torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name.lower() not in available:
        raise MbrlError(f"The device '{name}' is not available here. Use --device with: auto, {', '.join(available)}.")
    return torch.device(name.lower())


def device_of(module: torch.nn.Module) -> torch.device:
    return next(itertools.chain(module.parameters(), module.buffers())).device


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators inside the block, and leave the caller's as they were."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []), torch.cuda.device(device if on_gpu else -1):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Use at most this many CPU threads inside the block."""
    before = torch.get_num_threads()
    count = max(1, min(count, before, cpu_quota()))
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
