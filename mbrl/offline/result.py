"""The chosen candidate as the run's policy, with its table, metrics and summary."""

from collections.abc import Sequence

import msgspec

from mbrl.config.offline import OfflineConfig
from mbrl.offline.recipe import Recipe
from mbrl.offline.training import Trained
from mbrl.offline.true_curves import TrueCurves
from mbrl.plants.plant import Plant
from mbrl.policies.policy import Policy, candidate_path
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
    curves: TrueCurves | None,
    config: OfflineConfig,
) -> tuple[Policy, dict[str, float]]:
    """The policy, and the run's timings."""
    rows, found, winner = selection.rows, selection.found, trained[selection.chosen]
    saved: dict[str, Policy] = {}
    for row, own, judged in zip(rows, trained, selection.candidates, strict=True):
        row |= own.facts | ({"updates": own.snapshot_updates} if judged.policy is judged.snapshot else {})
        row["path"] = None if row.get("diverged") else candidate_path(row["name"])
        if curves:
            curves.add_to(row)
        if row["path"] and isinstance(kept := judged.policy, Policy):
            kept.info = msgspec.structs.replace(kept.info, summary=ranking_table([row]))
            saved[row["name"]], kept.metrics = kept, row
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
    policy.recipe, policy.candidates = recipe.as_dict(), saved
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
