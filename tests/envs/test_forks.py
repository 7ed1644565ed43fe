import os
import random
import sys
from pathlib import Path

import cloudpickle
import psutil
import pytest

import mbrl
from mbrl.collection import forks
from mbrl.runs import worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def started(monkeypatch):
    """The forks of a machine with three cores, on which small jobs repay them."""
    processes, fork = [], os.fork
    monkeypatch.setattr(forks, "usable_cores", lambda: 3)
    monkeypatch.setattr(forks, "_STEPS_PER_FORK", 100)
    monkeypatch.setattr(os, "fork", lambda: processes.append(fork()) or processes[-1])
    return processes


def test_forks_give_the_same_bytes_and_leave_no_process(started, monkeypatch):
    policy = mbrl.train_online("CartPole-v1", algo="ppo", steps=256)

    def run(out):
        mbrl.collect("CartPole-v1", out, policy=policy, sample=True, steps=3000)
        return Path(out).read_bytes(), mbrl.evaluate(policy, "CartPole-v1", episodes=20).metrics

    forked = run("forked.h5")
    monkeypatch.setattr(forks, "usable_cores", lambda: 1)
    assert run("alone.h5") == forked
    assert len(started) == 6 and not any(map(psutil.pid_exists, started))


def test_the_episodes_of_a_dead_fork_run_here(started, monkeypatch):
    expected = mbrl.collect("Pendulum-v1", steps=2000).content_hash
    monkeypatch.setattr(os, "getppid", iter(range(9)).__next__)  # each fork quits after its first step
    assert mbrl.collect("Pendulum-v1", steps=2000).content_hash == expected


def test_a_users_own_code_is_never_forked(started):
    mbrl.collect("envs.worlds:Pair", steps=1000)
    mbrl.collect("Pendulum-v1", steps=1000, policy=lambda observation: [0])
    assert not started


def test_dasks_bookkeeping_leaves_the_generator_of_a_task_alone(monkeypatch):
    from dask.sizeof import sizeof

    monkeypatch.setattr(os, "environ", dict(os.environ))
    worker.run_task(cloudpickle.dumps(int))
    before = random.getstate()
    sizeof(list(range(100)))
    assert random.getstate() == before
