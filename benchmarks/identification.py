"""Default `fit-dynamics` on public records and on robots, and with wild cells.

    .venv/bin/python benchmarks/identification.py [records] [robots] [wild] [--seeds 0 1 2]

A test record is simulated from its inputs and its first 50 outputs (20 for EMPS), and takes no part in the fit.
"""

import argparse
import dataclasses

import numpy as np
import torch
from common import DATA, MBRL, WORK, print_header, print_row, timed

import mbrl
from mbrl.dynamics.linear import LinearModel
from mbrl.dynamics.replaying import replay

FOLDER = WORK / "identification"
SYSID = DATA / "benchmarks" / "sysid"
# Each training file's tests, as (file, given rows, best published RMSE in thousandths).
RECORDS = {
    "silverbox": [("silverbox_test_multisine", 50, 0.23), ("silverbox_test_arrow_full", 50, 0.33)],
    "wiener_hammerstein": [("wiener_hammerstein_test", 50, 0.241)],
    "emps": [("emps_test", 20, 2.64)],
}


def free_run_errors(model, fitted, test, given):
    """The model's RMSE and that of least squares."""
    start = np.array([given - 1])
    run = replay(model, test, start, test.has_next.sum() - start)
    linear = LinearModel(model.network, fitted, fitted.has_next).replay(test, run)
    return [float(result.error.mean().sqrt()) for result in (run, linear)]


def records(seeds):
    print_header("Test record", "Seed", "RMSE · 1000", "Least squares", "Best published", "Ratio", "Seconds", "Peak MB")
    for name, tests in RECORDS.items():
        columns = {"observation": "y", "action": "u"}
        fitted = mbrl.import_dataset(SYSID / f"{name}_train.csv", FOLDER / f"{name}.h5", force=True, **columns)
        for seed in seeds:
            out = FOLDER / f"{name}-{seed}"
            run = timed(MBRL, "fit-dynamics", FOLDER / f"{name}.h5", "--out", out, "--seed", seed, "--force")
            for file, given, best in tests:
                test = mbrl.import_dataset(SYSID / f"{file}.csv", **columns)
                ours, linear = (1000 * error for error in free_run_errors(mbrl.load_model(out), fitted, test, given))
                figures = f"{ours:.3g}", f"{linear:.3g}", best, f"{ours / best:.2f}"
                print_row(file, seed, *figures, f"{run.seconds:.0f}", f"{run.peak_mb:.0f}")


def robots(seeds):
    print_header("10k sample", "Seed", "Error 20 steps ahead", "One-step networks alone", "Ratio")
    for name in ("hopper-medium-v2", "halfcheetah-medium-v2"):
        for seed in seeds:
            errors = []
            for model in ("auto", "ensemble"):
                metrics = mbrl.fit_dynamics(DATA / f"benchmarks/d4rl-10k/{name}.npz", model=model, seed=seed).metrics
                errors.append(metrics["open_loop_nmse"]["model"][metrics["horizons"].index(20)])
            print_row(name, seed, *(f"{error:.3g}" for error in errors), f"{errors[0] / errors[1]:.2f}")


def wild(seeds):
    """100 cells of 20,000 random Pendulum rows are set to this many deviations."""
    print_header("Seed", "Deviations", "One-step error on clean rows, over the clean fit's", "Rows named", "Wrongly")
    for seed in seeds:
        data, clean = (mbrl.collect("Pendulum-v1", steps=20_000, seed=seed + shift) for shift in (0, 1000))
        least, random = mbrl.fit_dynamics(data, validate=clean).metrics["one_step_nmse"], np.random.default_rng(seed)
        for size in (10, 1000):
            rows, columns = random.choice(len(data), 100, replace=False), random.integers(3, size=100)
            now, after = data.observations.copy(), data.next_observations.copy()
            now[rows, columns] = size * random.choice([-1, 1], 100) * data.observations.std(0)[columns]
            inside = ~data.timeouts[rows - 1]
            after[rows[inside] - 1, columns[inside]] = now[rows[inside], columns[inside]]
            spoilt = dataclasses.replace(data, observations=now, next_observations=after)
            metrics = mbrl.fit_dynamics(spoilt, validate=clean).metrics
            named = np.isin(metrics["wild_rows"], rows)
            print_row(seed, size, f"{metrics['one_step_nmse'] / least:.2f}", named.sum(), (~named).sum())


if __name__ == "__main__":
    cases = {case.__name__: case for case in (records, robots, wild)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in arguments.cases:
        cases[name](arguments.seeds)
