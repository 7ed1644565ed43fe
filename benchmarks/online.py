"""The online learners with default settings. Usage: online.py [race] [lander] [hindsight] [replay]

Scores are means of 100 episodes from seed 1000. Each part also draws its curves into docs/images/.
"""

import sys
import time

import numpy as np
from common import MBRL, ROOT, WORK, print_header, print_row, timed

import mbrl
from mbrl.runs.drawing import to_png
from mbrl.runs.figures import Figure, Line, Panel

SEEDS = range(3)
# The zoo's steps, and the return to reach.
RACES = {
    ("ddpg", "Pendulum-v1"): (20_000, -200),
    ("td3", "Pendulum-v1"): (20_000, -200),
    ("sac", "Pendulum-v1"): (20_000, -200),
    ("ppo", "CartPole-v1"): (100_000, 475),
    ("ppo", "Pendulum-v1"): (100_000, -250),
}
REPLAY_OPTIONS = {
    "plain": {},
    "n_step=3": {"n_step": 3},
    "prioritised": {"prioritised": True},
    "continuous_transition": {"continuous_transition": True},
}


def score(policy, env):
    return mbrl.evaluate(policy, env, episodes=100, seed=1000).metrics


def curve(label, tests, value=lambda test: test["mean_return"], style="solid"):
    return Line(label, [test["steps"] for test in tests], [value(test) for test in tests], style)


def draw(name, *panels):
    (ROOT / "docs" / "images" / f"{name}.png").write_bytes(to_png(Figure(list(panels))))


def train_process(algo, env, steps, seed, *options):
    """Whole process, with MLflow and its own tests."""
    out = WORK / "online"
    command = ["train-online", "--algo", algo, "--env", env, "--steps", steps, "--seed", seed, "--device", "cpu"]
    run = timed(MBRL, *command, "--out", out, "--force", "--json", *options)
    return run.seconds, run.rows[0], score(out, env)["mean_return"]


def race():
    print_header("Learner", "Steps", "Return by seed", "Seconds", "SB3 return", "SB3 seconds", "Share of SB3's time")
    panels, to_target = {}, []
    for (algo, env), (steps, target) in RACES.items():
        started = time.time()
        peer = timed(sys.executable, ROOT / "benchmarks" / "peers" / "sb3_online.py", algo, env, steps)
        *peer_tests, last = peer.rows
        peer_seconds = peer.seconds - last["test_seconds"]
        tested = ("--eval-episodes", 10, "--set", f"eval_every={steps // 20}")
        runs = [train_process(algo, env, steps, seed, *tested) for seed in SEEDS]
        seconds, returns = np.mean([run[0] for run in runs]), ", ".join(f"{run[2]:.0f}" for run in runs)
        theirs = (f"{last['mean_return']:.0f}", f"{peer_seconds:.0f}", f"{seconds / peer_seconds:.2f}")
        print_row(f"{algo}, {env}", steps, returns, f"{seconds:.1f}", *theirs)

        reached = next((test["at"] - started for test in peer_tests if test["mean_return"] >= target), np.inf)
        stops = [train_process(algo, env, steps, seed, *tested, "--target-return", target) for seed in SEEDS]
        cells = (", ".join(f"{run[0]:.1f}" for run in stops), ", ".join(f"{run[2]:.0f}" for run in stops))
        to_target.append((f"{algo}, {env}", target, *cells, f"{reached:.0f}"))
        lines = [curve(f"seed {seed}", run[1]["tests"]) for seed, run in zip(SEEDS, runs, strict=True)]
        lines.append(curve("Stable-Baselines3", peer_tests, style="dashed"))
        panels.setdefault(algo, []).append(Panel(f"{algo.upper()} on {env}", "real steps", "test return", lines))
    print_header("Stopped by a test", "Target", "Seconds by seed", "Return by seed", "SB3 seconds")
    for row in to_target:
        print_row(*row)
    for algo, own in panels.items():
        draw(algo, *own)


def compare(env, cases, tests=10, **shared):
    """One run of each case, with seed 0."""
    print_header(env, "Steps", "Updates", "Return", "Success", "CPU s")
    found = {}
    for name, settings in cases.items():
        started, every = time.process_time(), shared["steps"] // tests
        policy = mbrl.train_online(env, eval_episodes=20, eval_every=every, **shared, **settings)
        seconds, scores, found[name] = time.process_time() - started, score(policy, env), policy.metrics["tests"]
        success = f"{scores['success_rate']:.0%}" if "success_rate" in scores else ""
        print_row(
            name, shared["steps"], policy.metrics["updates"], f"{scores['mean_return']:.4g}", success, round(seconds)
        )
    return found


def return_panel(title, found):
    return Panel(title, "real steps", "test return", [curve(name, tests) for name, tests in found.items()])


def lander():
    found = compare("LunarLander-v3", {"td3": {}}, algo="td3", steps=100_000, env_args={"continuous": True})
    draw("lander", return_panel("TD3 on continuous LunarLander-v3", found))


def hindsight():
    cases = {"with hindsight": {"hindsight": True}, "without": {}}
    found = compare("mbrl/ReachGoal-v0", cases, algo="td3", steps=100_000)
    lines = [curve(name, tests, lambda test: test["variants"][0]["success_rate"]) for name, tests in found.items()]
    draw("hindsight", Panel("TD3 on the wide arm, sparse reward", "real steps", "success rate", lines))


def replay():
    tasks = {"Pendulum-v1": 3000, "Reacher-v5": 5000}
    found = {
        env: compare(env, REPLAY_OPTIONS, algo="sac", steps=steps, updates_per_step=1) for env, steps in tasks.items()
    }
    draw("replay", *(return_panel(f"SAC on {env}", own) for env, own in found.items()))


if __name__ == "__main__":
    parts = {"race": race, "lander": lander, "hindsight": hindsight, "replay": replay}
    for part in sys.argv[1:] or parts:
        parts[part]()
