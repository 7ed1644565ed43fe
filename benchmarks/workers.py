"""Hopper collection on one and two workers, and the overheads that limit a large cluster. Usage: workers.py [STEPS]"""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import cloudpickle
from common import WORK, print_header, print_row
from suite_data import public_policy

import mbrl
from mbrl.collection.episodes import EpisodeSpec
from mbrl.collection.runner import run_task
from mbrl.envs.source import EnvSource
from mbrl.runs.executor import open_executor

os.environ["MBRL_TRACKING"] = "off"


@contextlib.contextmanager
def dask_cluster(workers):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    dask, address = Path(sys.executable).with_name("dask"), f"tcp://127.0.0.1:{port}"
    commands = [["scheduler", "--port", str(port)], *[["worker", address, "--nthreads", "1", "--no-nanny"]] * workers]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [
        subprocess.Popen([dask, *command, *local], stderr=subprocess.DEVNULL, cwd=WORK) for command in commands
    ]
    try:
        with open_executor(scheduler=address) as executor:
            while executor.workers < workers:
                time.sleep(0.1)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def seconds_each(work, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def scaling(policy, steps):
    def collect(steps, **placement):
        out = WORK / "workers.h5"
        seconds = seconds_each(
            lambda: mbrl.collect("Hopper-v5", out, policy=policy, noise=0.1, steps=steps, force=True, **placement)
        )
        return seconds, out.read_bytes()

    def on_dask(workers):
        with dask_cluster(workers) as address:
            collect(2000, scheduler=address)  # a standing cluster has done its imports
            return collect(steps, scheduler=address)

    print_header(f"{steps:,} steps of Hopper-v5", "One worker, s", "Two, s", "Speed-up", "Same bytes")
    for name, run in {"--workers": lambda workers: collect(steps, workers=workers), "--scheduler": on_dask}.items():
        (one, first), (two, second) = run(1), run(2)
        print_row(name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}×", first == second)


def overheads(policy):
    rollout = EpisodeSpec(source=EnvSource.of("Hopper-v5", {}), policy=policy, seed=0, envs=1, step_timeout=60)
    [episode], task = run_task(rollout, [0]), cloudpickle.dumps(rollout)
    print_header("Overhead", "Cost")
    print_row("Task with a 2×256 actor", f"{len(task) / 1e3:.0f} kB")
    print_row("Packing it", f"{1e3 * seconds_each(lambda: cloudpickle.dumps(rollout), 50):.2f} ms")
    print_row("Result", f"{len(pickle.dumps(episode)) / len(episode):.0f} bytes a step")
    print_row("Making an environment", f"{1e3 * seconds_each(rollout.source.make, 10):.1f} ms")
    with dask_cluster(1) as address:
        for name, placement in {"local": {"workers": 1}, "Dask": {"scheduler": address}}.items():
            with open_executor(**placement) as executor:
                executor.submit(len, task).result()
                seconds = seconds_each(lambda: executor.submit(len, task).result(), 50)
            print_row(f"Round trip of such a task, {name}", f"{1e3 * seconds:.1f} ms")
    timed = {}
    for updates in (1, 1001):
        settings = {"steps": 200, "warmup_steps": 200, "offline_updates": updates, "hidden": (256, 256)}
        timed[updates] = min(
            seconds_each(lambda s=settings: mbrl.train_online("Hopper-v5", algo="ddpg", **s)) for _ in "ab"
        )
    print_row("One DDPG update, 2×256", f"{timed[1001] - timed[1]:.2f} ms")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    hopper = public_policy("sac_hopper")
    if steps := int(sys.argv[1]) if sys.argv[1:] else 400_000:
        scaling(hopper, steps)
    overheads(hopper)
