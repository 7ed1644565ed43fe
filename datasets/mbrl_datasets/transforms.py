"""New datasets from old: merging, splitting, filtering and relabelling."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.expression import RewardExpression, quoting_pi
from mbrl_datasets.limits import require_memory
from mbrl_datasets.validation import list_rows


def changed(dataset: Dataset, arrays: dict[str, Any] | None = None, **metadata: Any) -> Dataset:
    """A copy with other arrays or metadata. Next observations that are not yet built stay so."""
    return dataclasses.replace(
        dataset,
        metadata=msgspec.structs.replace(dataset.metadata, **metadata),
        **{"next_observations": vars(dataset)["next_observations"], **(arrays or {})},
    )


def take_rows(dataset: Dataset, rows: NDArray[np.bool_] | slice, step: str) -> Dataset:
    """Whole episodes, or a stretch of time. The notes' row numbers no longer hold, so `step` replaces them."""
    arrays = {name: array[rows] for name, array in dataset.arrays.items()}
    arrays["unfinished"] = arrays["unfinished"].copy()
    arrays["unfinished"][-1] = not (arrays["terminals"][-1] or arrays["timeouts"][-1])
    return changed(dataset, arrays, notes=(step,))


def take_episodes(dataset: Dataset, kept: NDArray[np.bool_], how: str) -> Dataset:
    step = f"Holds {kept.sum():,} of the source's {len(kept):,} episodes, {how}."
    return take_rows(dataset, np.repeat(kept, dataset.episode_lengths), step)


def split(dataset: Dataset, fraction: float, by: str, seed: int) -> tuple[Dataset, Dataset]:
    """Training and validation parts; about `fraction` goes to the second."""
    lengths = dataset.episode_lengths
    if by == "time" or (by == "auto" and (len(lengths) < 5 or lengths.max() > len(dataset) / 2)):
        if not 0 < (cut := len(dataset) - round(fraction * len(dataset))) < len(dataset):
            raise MbrlError(f"A fraction of {fraction:g} leaves a part of the {len(dataset):,} steps empty. Change it.")
        return (
            take_rows(dataset, slice(cut), f"Holds the source's rows before {cut}."),
            take_rows(dataset, slice(cut, None), f"Holds the source's rows from {cut}."),
        )
    if len(lengths) < 2:
        raise MbrlError("One episode cannot be split by episode. Use --by time.")
    held_out = np.random.default_rng(seed).permutation(len(lengths)) < np.clip(
        round(fraction * len(lengths)), 1, len(lengths) - 1
    )
    return take_episodes(dataset, ~held_out, "drawn at random"), take_episodes(dataset, held_out, "drawn at random")


def filter_episodes(
    dataset: Dataset,
    min_return: float | None,
    max_return: float | None,
    min_length: int | None,
    max_length: int | None,
    top: float | None,
) -> Dataset:
    """Episodes within the limits, and of those the best fraction `top` by return."""
    lengths, returns = dataset.episode_lengths, dataset.episode_returns
    kept = (lengths >= (min_length or 0)) & (lengths <= (max_length or np.inf))
    found = f"Lengths run from {lengths.min()} to {lengths.max()}"
    if (min_return, max_return, top) != (None, None, None):
        if returns is None:
            raise MbrlError("The dataset has no reward to filter by. Give it one with `mbrl data relabel`.")
        kept &= returns >= (-np.inf if min_return is None else min_return)
        kept &= returns <= (np.inf if max_return is None else max_return)
        ranked = np.flatnonzero(kept)[np.argsort(-returns[kept], kind="stable")]
        kept[ranked[math.ceil(round((top or 1) * len(ranked), 6)) :]] = False
        found += f", and returns from {returns.min():.6g} to {returns.max():.6g}"
    if not kept.any():
        raise MbrlError(f"No episode passes the filter. {found}. Loosen the limits.")
    return take_episodes(dataset, kept, "chosen by a filter")


def relabel(dataset: Dataset, text: str) -> Dataset:
    """Rewards from a formula over observation and action columns, the old `reward`, and `next_<column>`.

    In a team, each agent gets the formula with its own old `reward`.
    """
    spaces = dataset.spaces
    own = {*spaces.observation_names, *spaces.action_names}
    expression = RewardExpression(f"`{text}`" if text in own else quoting_pi(text, own))
    old = dataset.agent_rewards if spaces.agents else None if dataset.rewards is None else dataset.rewards[:, None]
    shares = np.empty((len(dataset), len(spaces.agents) or 1), np.float32)
    for block in row_blocks(dataset.observations):
        following, observed = dataset.rows("next_observations", block), dataset.observations[block]
        # Pixels have no names, so a formula cannot use them.
        columns = {f"next_{name}": column for name, column in zip(spaces.observation_names, following.T, strict=False)}
        columns |= {} if old is None else {"reward": old[block].T}
        columns |= zip(spaces.observation_names, observed.T, strict=False)
        columns |= zip(spaces.action_names, dataset.actions[block].reshape(len(observed), -1).T, strict=True)
        expression.require(columns)
        used = expression.columns or spaces.action_names
        for agent in range(shares.shape[1]):
            values = {name: columns[name][agent] if columns[name].ndim > 1 else columns[name] for name in used}
            with np.errstate(over="ignore"):
                shares[block, agent] = expression.evaluate({name: one.astype(float) for name, one in values.items()})
    rewards = shares.mean(1) if spaces.agents else shares[:, 0]
    if len(bad := np.flatnonzero(~np.isfinite(rewards))):
        raise MbrlError(f"The reward '{text}' is not finite at {list_rows(bad)}. Avoid division by zero there.")
    origin = {key: value for key, value in dataset.metadata.origin.items() if key != "reference_returns"}
    notes = dataset.metadata.notes
    if set(expression.columns) - own - {"reward"} and not dataset.has_next.all():
        notes += ("Where the next observation is unknown, the reward uses the current one in its place.",)
    return changed(
        dataset,
        {"rewards": rewards, "agent_rewards": shares if spaces.agents else None},
        reward_expression=expression.text if own.issuperset(expression.columns) else None,
        origin=origin | {"reward": text},
        notes=notes,
    )


def merge(datasets: Sequence[Dataset], labels: Sequence[str]) -> Dataset:
    """One after another. Columns are matched by name where the names agree, else by position."""
    first = datasets[0]
    if len(datasets) == 1:
        return first
    require_memory(3 * sum(dataset.observations.nbytes + dataset.actions.nbytes for dataset in datasets))
    noted: dict[str, list[str]] = {}
    aligned = []
    for dataset, label in zip(datasets, labels, strict=True):
        aligned.append(_align(dataset, first, f"{label} and {labels[0]}"))
        _check_mergeable(aligned[-1], first, f"{label} and {labels[0]}")
        renamed = aligned[-1].spaces.names != first.spaces.names
        for note in (*dataset.metadata.notes, *[f"Columns are matched to those of {labels[0]} by position."] * renamed):
            noted.setdefault(note, []).append(label)
    notes = [note if len(who) == len(labels) else f"{', '.join(who[:3])}: {note}" for note, who in noted.items()]

    def shared(field: str, otherwise: Any) -> Any:
        values = [getattr(dataset.metadata, field) for dataset in aligned]
        if all(value == values[0] for value in values):
            return values[0]
        notes.append(f"The sources differ in {field}, so the result records none.")
        return otherwise

    lows, highs = ([getattr(dataset.spaces, side) for dataset in aligned] for side in ("action_low", "action_high"))
    spaces = msgspec.structs.replace(
        first.spaces,
        action_low=tuple(np.min(lows, axis=0).tolist()),
        action_high=tuple(np.max(highs, axis=0).tolist()),
        discrete_actions=max(dataset.spaces.discrete_actions or 0 for dataset in aligned) or None,
    )
    if len({*zip(lows, highs, strict=True)}) > 1:
        notes.append("The sources' action bounds differ; the result's cover them all.")
    origins = [dataset.metadata.origin for dataset in aligned]
    common = {key: value for key, value in origins[0].items() if all(other.get(key) == value for other in origins)}
    return changed(
        first,
        {name: np.concatenate([getattr(dataset, name) for dataset in aligned]) for name in first.array_names},
        spaces=spaces,
        env_id=shared("env_id", None),
        env_args=shared("env_args", {}),
        reward_expression=shared("reward_expression", None),
        origin={"format": "merged", **common, "sources": list(labels)},
        notes=tuple(notes),
    )


def _align(dataset: Dataset, first: Dataset, pair: str) -> Dataset:
    """Reorder the same columns into the first dataset's order."""
    own, wanted = dataset.spaces, first.spaces
    if (own.image_shapes, own.agents) != (wanted.image_shapes, wanted.agents):
        raise MbrlError(f"{pair} do not have the same images or the same agents. Merge data of one system.")
    sizes = [(spaces.observation_size, spaces.action_size) for spaces in (own, wanted)]
    if sizes[0] != sizes[1] or bool(own.discrete_actions) != bool(wanted.discrete_actions):
        kinds = ["discrete" if spaces.discrete_actions else "continuous" for spaces in (own, wanted)]
        shapes = [
            f"{size[0]} observation and {size[1]} {kind} action columns"
            for size, kind in zip(sizes, kinds, strict=True)
        ]
        raise MbrlError(f"{pair} do not fit together: {shapes[0]}, against {shapes[1]}. Merge data of one system.")
    if all(name == other or name not in wanted.names for name, other in zip(own.names, wanted.names, strict=True)):
        return dataset
    if {*own.observation_names} != {*wanted.observation_names} or {*own.action_names} != {*wanted.action_names}:
        raise MbrlError(f"{pair} use the same names for different columns. Import both with the same columns.")
    observed = [own.observation_names.index(name) for name in wanted.observation_names]
    acted = [own.action_names.index(name) for name in wanted.action_names]
    arrays = {name: getattr(dataset, name).take(observed, axis=1) for name in ("observations", "next_observations")}
    spaces = msgspec.structs.replace(wanted, observation_roles=tuple(own.observation_roles[old] for old in observed))
    if not own.discrete_actions:
        arrays["actions"] = dataset.actions.take(acted, axis=1)
        low, high = (tuple(side[old] for old in acted) for side in (own.action_low, own.action_high))
        spaces = msgspec.structs.replace(spaces, action_low=low, action_high=high)
    return changed(dataset, arrays, spaces=spaces)


def _check_mergeable(dataset: Dataset, first: Dataset, pair: str) -> None:
    steps = [other.metadata.step_seconds for other in (dataset, first)]
    formulas = [other.metadata.reward_expression for other in (dataset, first)]
    same_names = dataset.spaces.names == first.spaces.names
    same_text = dataset.metadata.origin.get("reward") == first.metadata.origin.get("reward")
    if dataset.spaces.observation_roles != first.spaces.observation_roles:
        raise MbrlError(f"{pair} give their columns different roles. Import both with the same options.")
    if steps[0] and steps[1] and not math.isclose(steps[0], steps[1], rel_tol=0.1):
        raise MbrlError(f"{pair} have steps of {steps[0]:g} and {steps[1]:g} s. Import both with one --resample.")
    different = all(formulas) and formulas[0] != formulas[1] and same_names and not same_text
    if (dataset.rewards is None) != (first.rewards is None) or different:
        raise MbrlError(f"{pair} do not have the same reward. Give them one with `mbrl data relabel`.")
