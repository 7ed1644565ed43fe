import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from helpers import run_json
from runs.servers import eventually, free_port, is_listening

ON = {"MBRL_TRACKING": "on"}


def query(sql, database="mlflow.db"):
    if not Path(database).exists():
        return []
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
        return connection.execute(sql).fetchall()


def statuses(database="mlflow.db"):
    return dict(query("select value, status from runs join tags using (run_uuid) where key = 'mbrl.out'", database))


def test_a_run_is_logged_whole_at_the_project_root(counting_job):
    root = Path("odd name%20?")
    (root / "inner").mkdir(parents=True)
    (root / "dvc.yaml").touch()
    assert counting_job("out", "quick", env=ON, cwd=root / "inner").wait() == 0
    database = root / "mlflow.db"
    eventually(lambda: statuses(database) == {"out": "FINISHED"})

    params = dict(query("select key, value from params", database))
    assert params == {"limit": "5", "hidden": "[8,8]", "dataset_hash": "abc123"}
    assert query("select step, value from metrics where key = 'loss_0__5' order by step", database) == [
        (step, 1 / step) for step in range(1, 6)
    ]
    assert dict(query("select key, value from metrics where step = 0", database)) == {"count": 5, "seconds": 0.5}
    assert {path.name for path in root.glob("mlruns/*/artifacts/*")} == {"curve.png", "metrics.json", "settings.json"}
    assert list(Path().iterdir()) == [root]


def test_an_offline_run_logs_its_recipe_and_each_candidate_s_curves(dataset):
    metrics = run_json("train-offline", dataset, "--updates", 50, "--out", "out", env=os.environ | ON)
    eventually(lambda: statuses() == {"out": "FINISHED"})

    params, recipe = dict(query("select key, value from params")), json.loads(Path("out/recipe.json").read_text())
    assert [json.loads(path.read_text()) for path in Path().glob("mlruns/*/artifacts/recipe.json")] == [recipe]
    for name in ("learning_rate", "tau", "discount"):
        assert float(params[name]) == float(params[f"td3bc/{name}"]) == recipe["learners"]["td3bc"]["settings"][name]
    curves = dict(query("select key, max(step) from metrics group by key"))
    for row in metrics["candidates"]:
        assert curves[f"{Path(row['path']).name}/{'actor' if 'alpha' in row['name'] else 'cloning'}_loss"] == 50


def test_eight_commands_share_a_new_store(counting_job):
    processes = [counting_job(f"out{number}", "quick", env=ON, wait=False) for number in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert not any("failed" in process.stderr.read() for process in processes)
    eventually(lambda: len(statuses()) == 8 and "RUNNING" not in statuses().values())
    assert set(statuses().values()) == {"FINISHED"}


def test_a_run_that_finishes_while_another_looks_for_dead_ones_stays_finished(monkeypatch):
    from mbrl.runs import store

    def start(out):
        identity = {"command": "evaluate", "version": "1", "settings": {}, "inputs": {}}
        return store.StoredRun(f"sqlite:///{Path.cwd()}/mlflow.db", {}, identity, out, out, None, 0)

    first, second = start("first"), start("second")

    def finish_and_leave(_signature):
        first.end("FINISHED", 1)
        return False

    monkeypatch.setattr(store, "_is_alive", finish_and_leave)
    second.begin()
    assert statuses()["first"] == "FINISHED"


def test_dead_runs_do_not_stay_running(counting_job):
    killed, power_cut = (counting_job(name, "hang", env=ON) for name in ("killed", "power_cut"))
    eventually(lambda: len(list(Path().glob("mlruns/*/artifacts/curve.png"))) == 2)
    for process in psutil.Process(power_cut.pid).children():
        process.kill()
    power_cut.kill()

    assert counting_job("failed", "fail", env=ON).wait() == 1
    eventually(lambda: statuses() == {"killed": "RUNNING", "power_cut": "KILLED", "failed": "FAILED"})
    killed.kill()
    eventually(lambda: statuses()["killed"] == "KILLED")


def test_a_damaged_store_costs_only_a_warning(counting_job):
    Path("mlflow.db").write_text("not a database" * 100)
    process = counting_job("out", "quick", env=ON)
    assert process.wait() == 0
    assert "MLflow" in process.stderr.read()
    assert Path("out/count").exists()


def test_an_unguarded_script_shares_one_recorder_and_imports_nothing_heavy():
    Path("script.py").write_text(
        "import sys, psutil\n"
        "from mbrl.runs.job import start_job\n"
        "for seed in range(3):\n"
        "    with start_job('evaluate', {'seed': seed}) as job:\n"
        "        job.finish(None, {'score': seed})\n"
        "print(len(psutil.Process().children()), {'mlflow', 'matplotlib', 'torch'} & set(sys.modules))\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], env=os.environ | ON, text=True) == "1 set()\n"
    eventually(lambda: query("select status from runs") == [("FINISHED",)] * 3)


@pytest.fixture
def server(spawn):
    port = free_port()
    process = spawn(
        *(sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1),
        *("--backend-store-uri", "sqlite:///server.db"),
        env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def kill():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    try:
        eventually(lambda: is_listening(port))
        yield f"http://alice:hunter2@127.0.0.1:{port}", kill
    finally:
        kill()


def test_a_server_works_and_its_death_costs_no_result_and_leaks_no_password(counting_job, server):
    address, kill_server = server
    environment = ON | {"MLFLOW_TRACKING_URI": address}
    first = counting_job("first", "quick", env=environment)
    printed = first.communicate()
    eventually(lambda: statuses("server.db") == {"first": "FINISHED"})

    second = counting_job("second", "gated", env=environment)
    eventually(lambda: len(list(Path("mlartifacts").rglob("curve.png"))) == 2)
    kill_server()
    printed += second.communicate("go\n", timeout=60)

    assert second.returncode == 0
    assert "MLflow" in printed[-1]
    assert json.loads(Path("reports/second.json").read_text()) == {"count": 5}
    assert "hunter2" not in "".join(printed)
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert not Path("mlflow.db").exists()
