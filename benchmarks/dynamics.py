"""Accuracy, calibration and speed of default `fit-dynamics`, on seeds 0 to 2.

.venv/bin/python benchmarks/dynamics.py [tanks] [heater] [hopper] [pendulum] [noise] [constants]
"""

import dataclasses
import shutil
import sys
import time

import numpy as np
from common import DATA, MBRL, PENDULUM, WORK, print_header, print_row, timed

import mbrl
from mbrl.config.dynamics import AutoDynamicsConfig
from mbrl.dynamics.fit import fit_model

SEEDS = range(3)
FOLDER = WORK / "dynamics"


def fit(dataset, seed, *options):
    """The metrics and wall time of the whole command."""
    shutil.rmtree(FOLDER / "model", ignore_errors=True)
    run = timed(MBRL, "fit-dynamics", dataset, "--out", FOLDER / "model", "--seed", seed, "--json", *options)
    return run.rows[0], f"{run.seconds:.1f}"


def imported(source, name, **columns):
    mbrl.import_dataset(source, FOLDER / f"{name}.h5", force=True, **columns)
    return FOLDER / f"{name}.h5"


def share(value):
    return f"{value:.1%}"


def tanks():
    source = DATA / "plant-logs/cascaded_tanks.csv"
    fitted, test = (imported(source, part, observation=f"y{part}", action=f"u{part}") for part in ("Est", "Val"))
    print_header(
        "Tanks seed", "Free-run RMSE", "Linear", "One-step coverage", "Free-run coverage", "Verdict", "Seconds"
    )
    for seed in SEEDS:
        metrics, seconds = fit(fitted, seed, "--validate", test)
        errors = [f"{metrics[key]['yEst']:.3f}" for key in ("free_run_rmse", "linear_free_run_rmse")]
        coverage = [share(metrics[key]) for key in ("interval_coverage", "free_run_coverage")]
        print_row(seed, *errors, *coverage, metrics["verdict"], seconds)


def heater():
    from plant_tclab import TRUE_GAIN, write_log

    print_header("Heater seed", "Gain", "Error", "One-step coverage", "Verdict", "Seconds")
    for seed in SEEDS:
        write_log(FOLDER / "heater.csv", seed)
        columns = {"time": "time", "observation": "T1", "setpoint": "setpoint", "action": "Q1"}
        metrics, seconds = fit(imported(FOLDER / "heater.csv", "heater", **columns), seed)
        gain = metrics["gains"]["Q1"]["T1"]
        error, coverage = share(gain / TRUE_GAIN - 1), share(metrics["interval_coverage"])
        print_row(seed, f"{gain:.3f}", error, coverage, metrics["verdict"], seconds)


def hopper():
    from suite_data import locomotion_file

    print_header("Hopper seed", "One-step NMSE", "Coverage", "Terminations found", "Trusted steps", "Seconds")
    for seed in SEEDS:
        metrics, seconds = fit(locomotion_file("hopper-noisy"), seed)
        coverage, trust = share(metrics["interval_coverage"]), metrics["trust"]
        recall = share(trust["termination_recall"])
        print_row(seed, f"{metrics['one_step_nmse']:.4f}", coverage, recall, trust["horizon"], seconds)


def pendulum():
    """The fit inside `train-offline`."""
    dataset = mbrl.load_dataset(PENDULUM["pendulum-replay"])
    print_header("Pendulum seed", "One-step NMSE", "Reward NMSE", "CPU seconds")
    for seed in SEEDS:
        started = time.process_time()
        trust = fit_model(dataset, AutoDynamicsConfig(seed=seed)).trust
        print_row(
            seed, f"{trust.one_step_nmse:.5f}", f"{trust.reward_nmse:.4f}", f"{time.process_time() - started:.2f}"
        )


def noisy_pendulum(seed):
    """Random play, read through sensors whose noise is 3% of each column's deviation."""
    dataset, random = mbrl.collect("Pendulum-v1", steps=20_000, seed=seed), np.random.default_rng(seed)
    noise = np.float32(0.03 * dataset.observations.std(0) * random.normal(size=(len(dataset) + 1, 3)))
    return dataclasses.replace(
        dataset, observations=dataset.observations + noise[:-1], next_observations=dataset.next_observations + noise[1:]
    )


def noise():
    print_header("Noisy Pendulum seed", "History", "One-step coverage", "Free-run coverage", "Verdict")
    for seed in SEEDS:
        metrics = mbrl.fit_dynamics(noisy_pendulum(seed), validate=noisy_pendulum(1000 + seed), seed=seed).metrics
        coverage = [share(metrics[key]) for key in ("interval_coverage", "free_run_coverage")]
        print_row(seed, metrics["history"], *coverage, metrics["verdict"])


def constants():
    guesses = {"mass": 1.5, "length": 0.7, "gravity": 7, "dt": 0.07}
    print_header("PriorGBM seed", "gravity / length (10)", "mass · length² (1)", "dt (0.05)")
    for seed in SEEDS:
        dataset = mbrl.collect("Pendulum-v1", steps=1600, seed=seed)
        found = mbrl.fit_dynamics(dataset, model="priorgbm", constants=guesses, seed=seed).metrics["constants"]
        values = found["gravity"] / found["length"], found["mass"] * found["length"] ** 2, found["dt"]
        print_row(seed, *(f"{value:.4f}" for value in values))


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    cases = {case.__name__: case for case in (tanks, heater, hopper, pendulum, noise, constants)}
    for name in sys.argv[1:] or cases:
        cases[name]()
