"""The pipeline under real DVC, with tiny settings."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

import mbrl
from helpers import MBRL, ROOT, refusal, run_json
from mbrl.project.listings import DEMO, LISTINGS, sections

TINY = {
    "collect": {"steps": 2000},
    "fit-dynamics": {"updates": 150, "hidden": [32, 32], "history": 0, "rollout": 1},
    "train-offline": {"updates": 20},
    "train-online": {"steps": 100, "updates_per_step": 0.2, "model_updates": 10},
    "evaluate": {"episodes": 3},
}


def call(project, *command):
    environment = os.environ | {
        "PATH": f"{Path(MBRL).parent}{os.pathsep}{os.environ['PATH']}",
        "DVC_SITE_CACHE_DIR": str(project.parent / "dvc-cache"),
    }
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def stages_run(output):
    return set(re.findall(r"Running stage '(.+)'", output))


def shrink(project):
    params = YAML().load(project / "params.yaml")
    for name in params.keys() & TINY.keys():
        params[name].update(TINY[name])
    YAML().dump(params, project / "params.yaml")


def test_dvc_reruns_only_what_changed_and_compares_experiments(tmp_path):
    project = tmp_path / "project"
    stages = run_json("init", project)["stages"]
    assert YAML().load(project / "dvc.yaml") == YAML().load(ROOT / "dvc.yaml")
    shrink(project)

    assert stages_run(call(project, "dvc", "repro")) == set(stages)
    assert stages_run(call(project, "dvc", "repro")) == set()

    assert max(map(len, call(project, "dvc", "metrics", "show").splitlines())) <= 100

    call(project, "git", "config", "user.name", "Test")
    call(project, "git", "config", "user.email", "test@example.com")
    call(project, "git", "add", ".")
    call(project, "git", "commit", "--message", "Baseline")
    experiment = call(project, "dvc", "exp", "run", "-S", "train-online.seed=1")
    assert stages_run(experiment) == {"train-online", "evaluate-online"}

    changes = json.loads(call(project, "dvc", "metrics", "diff", "--json"))
    assert changes["metrics/evaluate-online.json"]["mean_return"]["diff"] != 0
    assert "metrics/evaluate-offline.json" not in changes
    plots = json.loads(call(project, "dvc", "plots", "diff", "--json"))
    assert "errors" not in plots
    assert {"outputs/plots/train-online/learning.json", "outputs/plots/train-online/learning.png"} <= set(plots["data"])


def test_a_project_runs_on_a_file_with_no_environment(tmp_path):
    random = np.random.default_rng(0)
    valve, level = random.uniform(0, 1, 1500), [0.0]
    for opening in valve[:-1]:
        level.append(0.8 * level[-1] + opening)
    log = tmp_path / "my ${tank}'s log.csv"
    table = np.column_stack([np.arange(1500) // 50, level, valve])
    np.savetxt(log, table, delimiter=",", header="run,level,valve", comments="")
    project = tmp_path / "project"
    columns = ("--episode", "run", "--observation", "level", "--action", "valve", "--reward", "-abs(level - 3)")
    run_json("init", project, "--dataset", log, *columns)
    shrink(project)

    assert stages_run(call(project, "dvc", "repro")) == {"import", "fit-dynamics", "train-offline", "evaluate-offline"}
    assert json.loads((project / "metrics/dataset.json").read_text())["episodes"] == 30
    assert json.loads((project / "metrics/evaluate-offline.json").read_text())["mean_return"] < 0
    assert max(map(len, call(project, "dvc", "metrics", "show").splitlines())) <= 100


def test_the_environment_and_its_arguments_reach_every_stage(tmp_path):
    (tmp_path / "log.h5").touch()
    mbrl.init(tmp_path, tmp_path / "log.h5", env="plant:Oven-v0", env_args={"size": 2}, online=True)
    stages, params = YAML().load(tmp_path / "dvc.yaml")["stages"], YAML().load(tmp_path / "params.yaml")

    assert stages["import"]["cmd"].startswith("mbrl import log.h5 --env ${env} ")
    assert params["env"] == "plant:Oven-v0"
    assert params["import"]["env_args"] == params["train-online"]["env_args"] == {"size": 2}


def test_a_dataset_is_tracked_by_dvc_and_brings_no_online_stage(tmp_path):
    project = tmp_path / "project"
    mbrl.collect("Pendulum-v1", tmp_path / "log.h5", steps=200)
    stages = run_json("init", project, "--dataset", tmp_path / "log.h5", "--env", "Pendulum-v1")["stages"]

    assert stages == ["import", "fit-dynamics", "train-offline", "evaluate-offline"]
    untracked = call(project, "git", "status", "--short", "--untracked-files").split()
    assert "data/log.h5.dvc" in untracked
    assert "data/log.h5" not in untracked
    (project / "data/log.h5").unlink()
    call(project, "dvc", "checkout", "data/log.h5.dvc")
    assert (project / "data/log.h5").read_bytes() == (tmp_path / "log.h5").read_bytes()
    assert "Name one with --env" in refusal("init", tmp_path / "other", "--dataset", tmp_path / "log.h5", "--online")


def test_init_keeps_what_is_there(tmp_path):
    (tmp_path / ".gitignore").write_text("secret")
    mbrl.init(tmp_path)
    mbrl.init(tmp_path)
    assert (tmp_path / ".gitignore").read_text().splitlines()[:2] == ["secret", "/outputs/"]

    assert "already exists" in refusal("init", tmp_path, "--env", "Hopper-v5")
    assert YAML().load(tmp_path / "params.yaml")["env"] == "Pendulum-v1"
    assert "does not exist" in refusal("init", tmp_path / "new", "--dataset", "missing.h5")
    assert "needs --dataset" in refusal("init", tmp_path / "new", "--action", "valve")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("file", LISTINGS)
def test_listings_are_current(file):
    assert (ROOT / file).read_text(encoding="utf-8") == LISTINGS[file](), "Run `make settings`."


@pytest.mark.parametrize("name", DEMO)
def test_null_parameters_keep_the_defaults(name):
    assert sections()[name].resolve(ROOT / "params.yaml") == sections()[name].resolve(**DEMO[name])


def test_the_wheel_carries_the_pipeline(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for name in ("dvc.yaml", "params.yaml", ".dvc/series.json"):
            assert wheel.read(f"mbrl/project/{Path(name).name}") == (ROOT / name).read_bytes()
        assert {"mbrl/__init__.pyi", "mbrl/config/__init__.pyi", "mbrl/py.typed"} <= set(wheel.namelist())
