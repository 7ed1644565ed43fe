"""`mbrl fit-dynamics` as a real process."""

import signal
import subprocess
import time

import numpy as np
import pytest

from dynamics.systems import dataset_of, episodes_of, log_of, spring
from helpers import MBRL, refusal, run, run_json
from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.config.dynamics import AutoDynamicsConfig
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.loading import load_model
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.storage import write_dataset


def springs(columns=2, seed=0):
    observations, actions, following, ends = episodes_of(spring, seed=seed)
    return dataset_of(observations[:, :columns], actions, following[:, :columns], ends, observations[:, 0])


def test_reports_plots_and_reruns(tmp_path):
    write_dataset(springs(), tmp_path / "data.h5")
    command = ["fit-dynamics", "data.h5", "--out", "model", "--updates", 200]
    metrics = run_json(*command, "--plots", "plots", cwd=tmp_path)
    assert metrics == load_model(tmp_path / "model").metrics == fit_dynamics(tmp_path / "data.h5", updates=200).metrics
    assert metrics["free_run_rmse"]["obs_0"] < metrics["baseline_free_run_rmse"]["obs_0"] / 10
    assert {path.stem for path in tmp_path.glob("plots/*.png")} == {
        "error_by_horizon",
        "free_run",
        "residuals",
        "step_response",
    }

    again = run(*command, cwd=tmp_path)
    assert "up to date" in again.stderr
    assert "Verdict: usable" in again.stdout
    assert "Next: mbrl train-offline data.h5 --dynamics model" in again.stdout


def test_neither_validation_data_nor_the_report_changes_the_model():
    validated = fit_dynamics(springs(), validate=springs(seed=1), updates=200)
    assert (validated.metrics["measured_on"], validated.metrics["free_run_steps"]) == ("validation", 30)
    assert validated.content_hash == fit_model(springs(), AutoDynamicsConfig(updates=200)).content_hash


def test_a_paused_fit_ends_like_an_unbroken_one(tmp_path):
    write_dataset(springs(columns=1), tmp_path / "data.h5")
    command = [MBRL, "fit-dynamics", "data.h5", "--out", "model", "--updates", "200"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "history" in process.stderr.readline()
        time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert "Paused" in process.stderr.read()
    assert not (tmp_path / "model").exists()
    for out in ("model", "unbroken"):
        fit_dynamics(tmp_path / "data.h5", tmp_path / out, updates=200)
    for name in ("weights.safetensors", "config.json", "metrics.json"):
        assert (tmp_path / "model" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_too_few_steps_leave_nothing_behind(tmp_path):
    write_dataset(log_of(np.arange(9), np.arange(9)), tmp_path / "data.h5")
    assert "Too little data" in refusal("fit-dynamics", "data.h5", "--out", "model", cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["data.h5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validate": springs(columns=1)}, "validation data has 1 observation columns"),
        ({"model": "forest"}, "Unknown model"),
        ({"history": 50}, "history"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_refusals_save_nothing(options, message, tmp_path):
    with pytest.raises(MbrlError, match=message):
        fit_dynamics(springs(), tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()
