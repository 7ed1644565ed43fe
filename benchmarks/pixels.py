"""CURL and RIG on pictures of the arm, with default settings.

pixels.py [curl] [rig] [--random-starts] [--demonstrations] [--plot]
"""

import shutil
import sys

import gymnasium
import numpy as np
from common import MBRL, ROOT, WORK, print_header, print_row, timed

import mbrl
import mbrl.envs
from mbrl.runs.drawing import to_png
from mbrl.runs.figures import Figure, Line, Panel

ENVS = {"curl": "mbrl/ReachImage-v0", "rig": "mbrl/ReachGoalImage-v0"}
EPISODES = 100
FROM_REST = "--random-starts" not in sys.argv


def final_distances(algo, policy=None):
    """From the tip to the goal, after each test episode. Without a policy, at random."""
    envs = [gymnasium.make(ENVS[algo], from_rest=FROM_REST) for _ in range(EPISODES)]
    seen, generator = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], np.random.default_rng(0)
    for _ in range(envs[0].spec.max_episode_steps):
        batch = {key: np.stack([one[key] for one in seen]) for key in seen[0]} if algo == "rig" else np.stack(seen)
        actions = policy.act(batch) if policy else generator.uniform(-1, 1, (EPISODES, 2))
        seen, *_, infos = zip(*(env.step(action) for env, action in zip(envs, actions, strict=True)), strict=True)
    return np.array([info["distance"] for info in infos])


def plot(algo, out, steps, last, at_random):
    kept = [mbrl.load_policy(folder) for folder in out.glob("step_*")]
    points = [(policy.metrics["real_steps"], final_distances(algo, policy).mean()) for policy in kept]
    lines = [Line(algo.upper(), *np.transpose(sorted([*points, (steps, last)])))]
    for label, share in (("random", 1), ("a third of that", 1 / 3)):
        lines.append(Line(label, [0, steps], [share * at_random] * 2, "dashed"))
    figure = Figure([Panel("Final distance to the goal", "real steps", lines=lines)], columns=1)
    (ROOT / "docs" / "images" / f"{algo}.png").write_bytes(to_png(figure))


def measure(algo, label, *options):
    out = WORK / f"pixels-{label}"
    shutil.rmtree(out, ignore_errors=True)
    arguments = ["--algo", algo, "--env", ENVS[algo], "--env-arg", f"from_rest={FROM_REST}", *options]
    run = timed(MBRL, "train-online", *arguments, "--out", out)
    policy = mbrl.load_policy(out)
    steps, found, at_random = policy.metrics["real_steps"], final_distances(algo, policy), final_distances(algo).mean()
    distances = found.mean(), np.sort(found)[-EPISODES // 10 :].mean(), at_random, found.mean() / at_random
    print_row(label, f"{steps:,}", *(f"{value:.3f}" for value in distances), f"{run.seconds:.0f}", f"{run.peak_mb:.0f}")
    return out, steps, found.mean(), at_random


print_header("Learner", "Real steps", "Final distance", "Worst tenth", "Random policy", "Ratio", "Seconds", "Peak MB")
for algo in [algo for algo in ENVS if algo in sys.argv] or ENVS:
    result = measure(algo, algo, "--keep-policies", 9)
    if "--plot" in sys.argv:
        plot(algo, *result)
    if algo == "rig" and "--demonstrations" in sys.argv:
        shown = WORK / "pixels-shown.h5"
        mbrl.collect(ENVS[algo], policy=result[0], noise=0.2, steps=2000, out=shown, force=True)
        measure(algo, "rig-awac", "--demonstrations", shown, "--steps", 2000)
        measure(algo, "rig-td3", "--steps", 2000)
