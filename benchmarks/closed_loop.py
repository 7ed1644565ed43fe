"""Default `fit-dynamics` on logs made under feedback: five textbook plants, rare falls and a late actuator.

    .venv/bin/python benchmarks/closed_loop.py [ph vandevusse woodberry cstr building falls] [--seeds 0 1 2 3 4]

The simulators are those of ../shared/cases. Gains are compared at the operating points that the report names, with
the plant's at nominal disturbances. The reactor is unstable, so its gain is taken where the logged loop's is 1.
"""

import argparse
import importlib
import sys

import numpy as np
from common import DATA, MBRL, WORK, print_header, print_row, timed
from scipy.linalg import expm
from scipy.optimize import brentq

import mbrl

FOLDER = WORK / "closed-loop"
CASES = DATA.parent / "cases"
FALL_STEPS = 100_000


def slope(curve, level, low, high):
    action = brentq(lambda action: curve(action) - level, low, high)
    step = 1e-3 * (high - low)
    return (curve(action + step) - curve(action - step)) / (2 * step)


def ph_gain(plant, level):
    def titration(base):
        flow = 16.6 + 0.55 + base
        acid, buffer = (3e-3 * 16.6 - 3e-2 * 0.55 - 3.05e-3 * base) / flow, (3e-2 * 0.55 + 5e-5 * base) / flow
        return np.interp(0, acid + plant.W + buffer * plant.F, plant.G)

    return [slope(titration, level, 5, 28)], 0


def vandevusse_gain(_, level):
    def product(flow):
        reactant = 3 * (np.sqrt((flow + 5 / 6) ** 2 + 20 / 3 * flow) - flow - 5 / 6)
        return 5 / 6 * reactant / (flow + 5 / 3)

    return [slope(product, level, 0.05, 1.28)], 0


def cstr_gain(plant, kelvin):
    rate = 7.2e10 * np.exp(-8750 / kelvin)
    heating = rate * 8750 / kelvin**2 / (1 + rate)
    step = expm(
        plant.DT
        * np.array([[-1 - rate, -heating, 0], [209.205 * rate, 209.205 * heating - 3.09205, 2.09205], [0, 0, 0]])
    )
    z = np.exp(1j * np.geomspace(1e-3, 3, 2000))
    gains = np.abs(np.linalg.solve(z[:, None, None] * np.eye(2) - step[:2, :2], step[:2, 2:])[:, 1, 0])
    crossover = np.flatnonzero(gains * np.abs(3 * (1 + 0.01 / (1 - 1 / z))) > 1)[-1]
    return [gains[crossover]], np.angle(z[crossover]) / (60 * plant.DT)


TRUTHS = {
    "ph": ph_gain,
    "vandevusse": vandevusse_gain,
    "woodberry": lambda plant, _: (plant.K[:, :2].T.ravel(), 0),
    "cstr": cstr_gain,
    "building": lambda *_: ([0.4], 0),
}


def relative_errors(name, report):
    """Of each gain's value and of the ends of its interval."""
    for point in report["operating_points"]:
        gains, frequency = TRUTHS[name](importlib.import_module(name), next(iter(point["at"].values())))
        for path, gain in zip(point["paths"], gains, strict=True):
            found = [path["gain"][key] for key in ("value", "low", "high")]
            if frequency:
                at = np.log(frequency), np.log(report["frequencies"])
                found = [np.interp(*at, path["magnitude"][key]) for key in ("value", "low", "high")]
            yield [np.inf if figure is None else figure / gain - 1 for figure in found]


def plant(name, seeds):
    module, errors, runs = importlib.import_module(name), [], []
    for seed in seeds:
        stem = FOLDER / f"{name}-{seed}"
        module.write_log(f"{stem}.csv", seed)
        timed(MBRL, "import", f"{stem}.csv", *module.IMPORT, "--out", f"{stem}.h5", "--force")
        runs.append(timed(MBRL, "fit-dynamics", f"{stem}.h5", "--out", stem, "--force", "--json"))
        errors += relative_errors(name, runs[-1].rows[0]["plant"])
    value, *ends = np.array(errors).T
    low, high = np.sort(ends, 0)
    middles = [run.rows[0]["plant"]["operating_points"][1] for run in runs]
    with np.errstate(invalid="ignore"):
        half_width = np.median(np.nan_to_num((high - low) / 2, nan=np.inf, posinf=np.inf))
    print_row(
        name,
        sum(run.rows[0]["verdict"] == "usable" for run in runs),
        f"{(np.abs(value) < 0.15).sum()} of {len(value)}",
        f"{np.median(np.abs(value)):.0%}",
        f"{np.abs(value).max():.0%}",
        f"{((low <= 0) & (high >= 0)).sum()} of {len(value)}",
        f"{half_width:.0%}",
        " ".join(f"{point['unstable']:.1f}" for point in middles),
        " ".join(f"{max(path['inverse_response'] for path in point['paths']):.1f}" for point in middles),
        f"{np.median([run.seconds for run in runs]):.0f}",
    )


def fall_rate(env, gap):
    """Under the logged controller's gains, without its noise."""
    observation, falls = env.reset(seed=0)[0], 0
    gains = np.array([4, 8] if len(observation) == 2 else [5])
    for _ in range(FALL_STEPS):
        observation, _, fell, is_over, _ = env.step([gains[0] * gap - gains @ observation])
        falls += fell
        if fell or is_over:
            observation = env.reset()[0]
    return falls / FALL_STEPS


def fitted_task(name):
    timed(sys.executable, "-B", CASES / "tasks" / f"{name}.py", "write", FOLDER / f"{name}.npz")
    return mbrl.fit_dynamics(FOLDER / f"{name}.npz")


def falls():
    print_header("Task", "Verdict", "Gap", "True falls per step", "Model", "Ratio")
    for name, gaps in (("cliff", (0.45, 0.7, 1.05)), ("ledge", (0.2, 0.3))):
        model = fitted_task(name)
        for gap in gaps:
            true, simulated = (fall_rate(env, gap) for env in (importlib.import_module(name).make(), model.as_env()))
            print_row(name, model.trust.verdict, gap, f"{true:.2g}", f"{simulated:.2g}", f"{simulated / true:.2f}")
    print(f"\nThe late actuator's delay is found as {fitted_task('delayed').spec.delays} steps.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*TRUTHS, "falls"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    sys.dont_write_bytecode = True
    sys.path.append(str(CASES / "plants"))
    columns = "Usable", "Within 15%", "Median error", "Worst", "Intervals that hold", "Median half-width"
    print_header("Plant", *columns, "Share unstable", "Share with inverse response", "Seconds")
    for name in filter(TRUTHS.get, arguments.cases):
        plant(name, arguments.seeds)
    if "falls" in arguments.cases:
        sys.path.insert(0, str(CASES / "tasks"))
        del sys.modules["common"]  # the tasks have a module of that name too
        falls()
