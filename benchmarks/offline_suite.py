"""Default `train-offline` on fifteen datasets, beside d3rlpy's TD3+BC given twice our wall time.

    offline_suite.py peer        trains d3rlpy once on each seen dataset and stores its learning curve
    offline_suite.py [NAME...]   runs ours, scores every candidate in the real environment, and prints the table

A NAME is a dataset, `seen` or `fresh`. The fresh sets have their own training seed, and no d3rlpy score.
d3rlpy's speed is measured in the second step, and its score read from the first checkpoint past its allowance.
"""

import json
import sys
import time

import numpy as np
import torch
from common import MBRL, PENDULUM, WORK, peer, print_header, print_row, timed
from scipy.stats import spearmanr
from suite_data import FRESH, LOCOMOTION, SEEN, locomotion_file

import mbrl
from mbrl.selection.scores import d4rl_score

# Training defaults were fixed on the first six, and the ranking on all nine. The fresh sets were first run afterwards.
TUNED_ON = [*PENDULUM, "hopper-noisy", "halfcheetah-mixed", "walker2d-mixed"]
GROUPS = {"tuned on": TUNED_ON, "seen locomotion": SEEN, "seen": [*PENDULUM, *SEEN], "fresh": FRESH}
GROUPS["all"] = [*PENDULUM, *LOCOMOTION]
PENDULUM_RANGE = (-1224, -150)
COLLAPSED = 10  # normalised points


def dataset_file(name):
    if name in LOCOMOTION:
        return locomotion_file(name)
    path = WORK / "suite" / f"{name}.h5"
    if not path.exists():
        timed(MBRL, "import", PENDULUM[name], "--out", path)
    return path


def task(name):
    """The environment, and the episodes that score a policy in it."""
    return (LOCOMOTION[name][0], 10) if name in LOCOMOTION else ("Pendulum-v1", 100)


def normalised(name, value):
    low, high = PENDULUM_RANGE
    return d4rl_score(task(name)[0], value) if name in LOCOMOTION else 100 * (value - low) / (high - low)


def peer_curve(name):
    path = WORK / "suite" / f"{name}-d3rlpy.json"
    if not path.exists():
        (env, episodes), (updates, every) = task(name), (36_000, 2000) if name in LOCOMOTION else (3000, 250)
        options = ["--env", env, "--episodes", episodes, "--updates", updates, "--every", every]
        options += ["--device", "cuda:0"] * torch.cuda.is_available()  # the curve is in updates, on any hardware
        path.write_text(json.dumps(peer("d3rlpy_train.py", dataset_file(name), *options).rows))
    return json.loads(path.read_text())


def peer_return(name, seconds):
    first, second = peer("d3rlpy_train.py", dataset_file(name), "--updates", 400, "--every", 200).rows
    allowed = second["updates"] + (seconds - second["seconds"]) * 200 / (second["seconds"] - first["seconds"])
    reached = [row for row in peer_curve(name) if row["updates"] >= allowed]
    if not reached:
        sys.exit(f"d3rlpy's curve on {name} is shorter than its allowance of {allowed:.0f} updates.")
    return reached[0]


def train(name, seed):
    """The wall time of the Python call with its imports, and the result."""
    file, imports = dataset_file(name), timed(sys.executable, "-c", "import mbrl.api.train_offline").seconds
    started = time.perf_counter()
    policy = mbrl.train_offline(file, seed=seed)
    return imports + time.perf_counter() - started, policy


def measure(name):
    seconds, policy = train(name, seed=int(name in FRESH))
    env, episodes = task(name)
    rows = [row for row in policy.metrics["candidates"] if row["path"]]
    tests = [mbrl.evaluate(policy.candidates[row["name"]], env, episodes=episodes, seed=1000) for row in rows]
    true = np.array([normalised(name, test.mean_return) for test in tests])
    estimates, chosen = np.array([row["score"] for row in rows]), true[[row["chosen"] for row in rows].index(True)]
    alive = true > COLLAPSED
    theirs = {"return": np.nan, "updates": np.nan} if name in FRESH else peer_return(name, 2 * seconds)
    print(
        name,
        [(row["name"], round(row["score"]), round(value)) for row, value in zip(rows, true, strict=True)],
        file=sys.stderr,
    )
    return policy.metrics["chosen"], {
        "seconds": seconds,
        "data": normalised(name, policy.metrics["data_return"]),
        "cloning": true[0],
        "ours": chosen,
        "d3rlpy": normalised(name, theirs["return"]),
        "d3rlpy updates": theirs["updates"],
        "Spearman": spearmanr(estimates, true)[0],
        "without collapsed": spearmanr(estimates[alive], true[alive])[0] if alive.sum() > 2 else np.nan,
        "regret %": 100 * (true.max() - chosen) / np.ptp(true),
    }


def cells(values):
    return [
        f"{value:.2f}" if key in ("Spearman", "without collapsed") else f"{value:.1f}" for key, value in values.items()
    ]


def known_mean(values):
    return np.nan if np.isnan(values).all() else np.nanmean(values)


def main(names):
    if names == ["peer"]:
        for name in GROUPS["seen"]:
            print(name, peer_curve(name)[-1], flush=True)
        return
    results = {}
    for name in [each for given in names or ["all"] for each in GROUPS.get(given, [given])]:
        chosen, results[name] = measure(name)
        if len(results) == 1:
            print_header("Dataset", "Chosen", *results[name])
        print_row(name, chosen, *cells(results[name]))
    for group, members in GROUPS.items():
        if rows := [results[name] for name in members if name in results]:
            print_row(f"mean, {group}", "", *cells({key: known_mean([row[key] for row in rows]) for key in rows[0]}))


if __name__ == "__main__":
    main(sys.argv[1:])
