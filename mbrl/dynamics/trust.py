"""How far held-out data says that a model can be trusted."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch

from mbrl.dynamics.feedback import LoggedFeedback
from mbrl.dynamics.linear import LinearModel
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import Evidence, Replay, one_step, one_step_errors, open_loop_errors, replay, reward_error
from mbrl.dynamics.spec import Trust, Verdict
from mbrl.dynamics.uncertainty import Z90
from mbrl.dynamics.windows import Mask, subsample
from mbrl_datasets.dataset import Dataset

HORIZONS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000)
_CLEARLY_BETTER = 0.7
_MOST = 2 / 3
_SHORTEST_HORIZON = 5
_ACCURATE = 0.1
_AS_GOOD = 1.1
_OVERFIT = 1.5
_FEWEST_ROWS = 150
_ROWS_PER_COLUMN = 20
_ROWS_PER_PAIR = 5
_USELESS_REWARD_NMSE = 0.9


def distrust(model: Model) -> str | None:
    """Why this model may not choose a policy, if it may not."""
    trust = model.trust
    if not model.has_reward:
        return "The model has no reward. Fit it to data that has one."
    if not trust.usable:
        return f"The model cannot be trusted: {trust.verdict}. {trust.reason}"
    if (trust.reward_nmse or 0) > _USELESS_REWARD_NMSE:
        return f"The model cannot predict the reward: its held-out error is {trust.reward_nmse:.0%} of the variance."
    return None


def ranking_members(model: Model) -> tuple[int, ...]:
    """The members that training and ranking may use. The rest are kept for checking the winner."""
    return tuple(range(model.members - 2 * model.members // 5))


def suits_short_rollouts(errors: Mapping[str, float], limit: float | None) -> bool:
    """Whether a model with these held-out one-step errors may feed an online learner. An unfitted one has none."""
    return bool(errors) and (limit is None or all(error <= limit for error in errors.values()))


def trusted_horizon(error: Sequence[float], baseline: Sequence[float]) -> int:
    """The last step at which the error is clearly below the baseline's, as it was at most of the steps before.

    Sensor noise can hide the gain of the first few.
    """
    good = np.array(error) < _CLEARLY_BETTER * np.array(baseline)
    steps = np.arange(1, len(good) + 1)
    return int(steps[good & (good.cumsum() >= _MOST * steps)].max(initial=0))


def assess(model: Model, dataset: Dataset, held: Mask, evidence: Evidence) -> Trust:
    step, run, training = evidence
    error, baseline = (curve.tolist() for curve in open_loop_errors(model, run))
    horizons = sorted({min(horizon, len(error)) for horizon in HORIZONS})
    nmse, baseline_nmse = one_step_errors(model, step)
    horizon, feedback_horizon, linear_nmse = _horizon(model, run), None, None
    wanted = len(error) if model.is_plant else min(len(error), _SHORTEST_HORIZON)
    if horizon < wanted and not dataset.spaces.discrete_actions:
        feedback, lengths = LoggedFeedback(model.network, dataset, ~held), run.known.sum(0).numpy()
        feedback_horizon = _horizon(model, replay(model, dataset, run.rows[0], lengths, feedback=feedback))
        linear_nmse = one_step_errors(model, LinearModel(model.network, dataset, ~held).replay(dataset, step))[0]
    trust = Trust(
        horizon=horizon,
        feedback_horizon=feedback_horizon,
        linear_nmse=linear_nmse,
        noise_nmse=_noise_nmse(model, step),
        one_step_nmse=nmse,
        one_step_baseline=baseline_nmse,
        training_nmse=one_step_errors(model, training)[0],
        horizons=tuple(horizons),
        error=tuple(error[horizon - 1] for horizon in horizons),
        baseline_error=tuple(baseline[horizon - 1] for horizon in horizons),
        **_reward_errors(dataset, step, run),
        **(_termination_quality(model, dataset, held, step) if model.spec.terminates else {}),
    )
    verdict, reason = _judge(trust, dataset, model.spec.family == "statespace")
    return msgspec.structs.replace(trust, verdict=verdict, reason=reason)


def _horizon(model: Model, run: Replay) -> int:
    error, baseline = open_loop_errors(model, run)
    mean = model.network.scales.observation.mean[model.network.states].cpu()
    return trusted_horizon(
        error.tolist(), baseline.minimum(open_loop_errors(model, run._replace(first=mean))[1]).tolist()
    )


def _noise_nmse(model: Model, step: Replay) -> float:
    """The one-step error, less what the members' own disagreement accounts for."""
    mean = step.predicted.mean(1)
    spread = step._replace(predicted=(step.logged + (step.predicted - mean[:, None]).square().mean(1).sqrt())[:, None])
    return max(0.0, one_step_errors(model, step)[0] - Z90**2 * one_step_errors(model, spread)[0])


def _judge(trust: Trust, dataset: Dataset, is_identified: bool) -> tuple[Verdict, str]:
    assert trust.one_step_nmse is not None and trust.training_nmse is not None
    rows, spaces = int(dataset.has_next.sum()), dataset.spaces
    needed = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * (spaces.observation_size + spaces.action_size))
    if rows < needed:
        return "too little data", f"{rows:,} transitions cannot both fit and check a model. Log at least {needed:,}."
    if dataset.episode_lengths.max() == 1:
        return "usable", "Every episode is one step long, so only the reward has to be predicted."
    # With few rows for each pair of an input and an output, a model may follow the log without knowing the causes.
    ample = _ROWS_PER_PAIR * len(spaces.columns("state")) * (spaces.observation_size + spaces.action_size)
    if rows < ample and trust.one_step_nmse > _ACCURATE / 2:
        return "too little data", (
            f"{rows:,} transitions are few for so many columns, and held-out one-step error is "
            f"{trust.one_step_nmse:.2g}. Log at least {ample:,}, or import fewer columns."
        )
    # Chaos or noise ends any open-loop run, but neither makes held-out rows harder than fitted ones.
    falls_short = trust.horizon < trust.horizons[-1]
    is_at_floor = trust.one_step_nmse <= _AS_GOOD * (trust.linear_nmse or 0)
    # An identified model has few weights, and errs more on held-out rows only where those are quieter.
    may_overfit = falls_short and not (is_identified and is_at_floor)
    if may_overfit and trust.one_step_nmse > max(_ACCURATE, _OVERFIT * trust.training_nmse):
        return "too little data", (
            f"One-step error is {trust.one_step_nmse:.2g} on held-out rows but {trust.training_nmse:.2g} on fitted "
            "ones, so the model does not carry over to new situations. Log more."
        )
    # Noise or instability can end every open-loop run at once. The feedback that the log was run under must then hold
    # the model near the log, and the model must be down at the noise that least squares leaves.
    shortest = min(_SHORTEST_HORIZON, trust.horizons[-1])
    is_held = (trust.feedback_horizon or 0) >= max(shortest, trust.horizon + 1)
    if is_held and is_at_floor:
        return "usable", (
            f"Under the log's own feedback it beats its baselines for {trust.feedback_horizon} of the "
            f"{trust.horizons[-1]} held-out steps tested. In open loop it does for {trust.horizon}, as on an unstable "
            "or noisy system."
        )
    if is_identified and is_at_floor and trust.horizon < shortest:  # its gains are then judged by their own intervals
        return "usable", (
            "On held-out rows it predicts a step as well as least squares does. Those rows moved too little, beside "
            "their noise, to test longer runs."
        )
    if trust.horizon < shortest:
        return "no better than its baseline", (
            'On held-out rows the model does not clearly beat both the mean and "nothing changes". Log more, move the '
            "actuators more, or add the missing sensors."
        )
    reason = f"On held-out rows it beats its baselines for {trust.horizon} of the {trust.horizons[-1]} steps tested."
    if falls_short:
        reason += " Longer open-loop runs drift, as they must on an unstable or noisy system."
    return "usable", reason


def _reward_errors(dataset: Dataset, step: Replay, run: Replay) -> dict[str, Any]:
    if dataset.rewards is None or run.rewards is None:
        return {}
    logged = torch.from_numpy(dataset.rewards[run.rows]).double().sum(0)
    excess = run.rewards.double().mean(1).sum(0) - logged
    return {
        "reward_nmse": reward_error(dataset, step),
        "return_steps": len(run.rows),
        "return_rmse": float(excess.square().mean().sqrt()),
        "return_bias": float(excess.mean()),
        "return_std": float(logged.std(correction=0)),
    }


def _termination_quality(model: Model, dataset: Dataset, held: Mask, step: Replay) -> dict[str, Any]:
    """Every held-out termination counts, while false alarms are scaled up from the sampled rows."""
    ends, others = np.flatnonzero(held & dataset.terminals), ~dataset.terminals[step.rows[0]]
    if not len(ends):
        return {}
    recall = float((one_step(model, dataset, subsample(ends, 2048)).terminations.mean(1) > 0.5).float().mean())
    alarms = (step.terminations[0].mean(0) > 0.5).numpy() & others
    false_alarms = alarms.sum() / max(others.sum(), 1) * (held & ~dataset.terminals).sum()
    found = recall * len(ends)
    return {"termination_recall": recall, "termination_precision": float(found / max(found + false_alarms, 1e-9))}
