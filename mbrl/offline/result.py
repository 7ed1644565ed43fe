"""The chosen candidate as the run's policy, with its table, metrics and summary."""

from collections.abc import Sequence

import msgspec

from mbrl.config.offline import OfflineConfig
from mbrl.offline.recipe import Recipe
from mbrl.offline.training import Trained
from mbrl.plants.plant import Plant
from mbrl.policies.policy import Policy
from mbrl.selection.select import Selection
from mbrl.selection.views import ranking_table
from mbrl_datasets.dataset import Dataset

_LONGER_RUN = 3  # times the updates, to suggest for a candidate that was still improving


def conclude(
    selection: Selection,
    trained: Sequence[Trained],
    recipe: Recipe,
    dataset: Dataset,
    plant: Plant | None,
    config: OfflineConfig,
) -> tuple[Policy, dict[str, float]]:
    """The policy, and the run's timings."""
    rows, found, winner = selection.rows, selection.found, trained[selection.chosen]
    for row, own, judged in zip(rows, trained, selection.candidates, strict=True):
        row |= own.facts | ({"updates": own.snapshot_updates} if judged.policy is judged.snapshot else {})
    chosen, updates = selection.candidates[selection.chosen].policy, winner.facts["updates"]
    assert isinstance(chosen, Policy)
    verdict = f"Trained {winner.candidate.name}." if len(rows) == 1 and found else selection.verdict
    lines = [ranking_table(rows), verdict]
    lines += [f"Dropped {row['name']}: {row['veto']}." for row in rows if row.get("diverged")]
    if found:
        interval = "{:.5g} to {:.5g}, ".format(*found["ci95"]) if found["ci95"] else ""
        lines.append(
            f"Expect a {'reward per step' if found['per_step'] else 'return'} near {found['estimated_return']:.5g} "
            f"({interval}excluding model bias); "
            f"{found['outside_data']:.0%} of its simulated steps lie outside the data."
        )
    if found.get("still_improving"):
        lines.append(f"It was still improving: try --updates {_LONGER_RUN * updates}.")
    if plant:
        found["plant"], usage = plant.describe(dataset, chosen, found["actuator_travel"])
        lines.append(usage)
    info = msgspec.structs.replace(
        chosen.info, summary="\n".join(lines), settings=config.as_dict() | chosen.info.settings
    )
    policy = Policy(chosen.controller, info, chosen.critic)
    policy.recipe = recipe.as_dict()
    policy.metrics = {
        "algo": info.algo,
        "chosen": winner.candidate.name,
        "verdict": verdict,
        "updates": rows[selection.chosen]["updates"],
        "data_return": dataset.metrics["mean_return"],
        **found,
        "candidates": rows,
    }
    return policy, {"updates_per_second": updates / winner.seconds}
