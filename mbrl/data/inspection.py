"""`mbrl inspect`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from mbrl_datasets.assembly import column_ranges
from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.findings import Finding
from mbrl_datasets.text import brief, cell_text, labelled_lines, text_table

COLUMN_FIELDS = ("name", "role", "min", "max", "mean", "std")


@dataclass(frozen=True)
class Inspection:
    name: str
    dataset: Dataset
    findings: list[Finding]

    def __repr__(self) -> str:
        return brief(self, name=self.name, dataset=self.dataset, findings=len(self.findings))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        dataset, metadata, spaces = self.dataset, self.dataset.metadata, self.dataset.spaces
        with np.errstate(all="ignore"):
            metrics = dataset.metrics | {
                "format": metadata.origin.get("format", "mbrl"),
                "env": metadata.env_id,
                "step_seconds": metadata.step_seconds,
                "reward": metadata.origin.get("reward") or metadata.reward_expression,
                "observation_size": spaces.observation_size,
                **({"image_shapes": dict(spaces.image_shapes)} if spaces.is_pixels else {}),
                **({"agents": spaces.agents} if spaces.agents else {}),
                "action_size": spaces.action_size,
                "discrete_actions": spaces.discrete_actions,
                "action_low": spaces.action_low,
                "action_high": spaces.action_high,
                "returns": _spread(dataset.episode_returns),
                "episode_lengths": _spread(dataset.episode_lengths),
                "columns": _columns(dataset),
                "findings": self.findings,
                "notes": metadata.notes,
            }
        if (reference := metadata.origin.get("reference_returns")) and reference[1] != reference[0]:
            metrics["normalised_score"] = 100 * (metrics["mean_return"] - reference[0]) / (reference[1] - reference[0])
        return msgspec.json.decode(msgspec.json.encode(metrics))

    def facts(self) -> dict[str, str]:
        """What the summary and the report add to the dataset's own summary."""
        metrics, spread = self.metrics, "{min} to {max}, median {median}"
        facts = {
            label: spread.format(**{key: cell_text(value) for key, value in metrics[name].items()})
            for label, name in (("Returns", "returns"), ("Lengths", "episode_lengths"))
            if metrics[name] and metrics["episodes"] > 1
        }
        labels = {
            "normalised_score": "Score (0-100)",
            "reward": "Reward",
            "step_seconds": "Step (s)",
            "env": "Environment",
        }
        return facts | {label: cell_text(metrics[name]) for name, label in labels.items() if metrics.get(name)}

    def summary(self) -> str:
        rows = [[column[field] for field in COLUMN_FIELDS] for column in self.metrics["columns"]]
        lines = [f"{self.name} ({self.metrics['format']})", labelled_lines(self.dataset.facts() | self.facts())]
        lines += ["", text_table(["column", *COLUMN_FIELDS[1:]], rows), ""]
        lines += [f"Note: {cell_text(note)}" for note in self.dataset.metadata.notes]
        lines += [f"Finding: {cell_text(finding.message)}" for finding in self.findings[:40]] or ["No findings."]
        return "\n".join(
            lines + [f"and {len(self.findings) - 40} more findings; see --json."] * (len(self.findings) > 40)
        )


def _spread(values: Any) -> dict[str, float] | None:
    if values is None:
        return None
    return {"min": values.min().item(), "median": float(np.median(values)), "max": values.max().item()}


def _columns(dataset: Dataset) -> list[dict[str, Any]]:
    spaces = dataset.spaces
    groups: list[tuple[Any, tuple[str, ...], tuple[str, ...]]] = [
        (dataset.observations, spaces.observation_names, spaces.observation_roles),
        (dataset.actions, spaces.action_names, ("action",) * spaces.action_size),
        (dataset.rewards, ("reward",), ("reward",)),
    ]
    columns = []
    for array, names, roles in groups:
        if array is not None and names:
            values = array.reshape(len(array), -1)
            low, high = column_ranges(values)
            sums = np.zeros((3, len(names)))
            for block in row_blocks(values):
                offsets = np.ascontiguousarray(values[block].T) - low[:, None]
                known = np.isfinite(offsets)
                offsets[~known] = 0
                sums += known.sum(1), offsets.sum(1), np.einsum("ij,ij->i", offsets, offsets)
            mean, square = sums[1:] / sums[0]
            figures = np.array([low, high, low + mean, np.sqrt(np.maximum(square - mean**2, 0))]).tolist()
            columns += [dict(zip(COLUMN_FIELDS, row, strict=True)) for row in zip(names, roles, *figures, strict=True)]
    return columns
