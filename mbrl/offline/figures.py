"""Plots of an offline run."""

from collections.abc import Mapping

import numpy as np

from mbrl.offline.trainee import Trainee
from mbrl.optim.loop import Loop
from mbrl.runs.figures import Figure, Line, Panel


def curves_figure(loops: Mapping[Trainee, Loop]) -> Figure:
    panels = []
    for trainee, loop in loops.items():
        updates, labels = (
            np.array(loop.curves.get("call", [])) * trainee.learner.updates_per_call,
            trainee.learner.labels,
        )
        for name, values in loop.curves.items():
            if name != "call":
                lines = [
                    Line(label, updates, curve) for label, curve in zip(labels, np.transpose(values), strict=False)
                ]
                panels.append(Panel(f"{trainee.name}: {name.replace('_', ' ')}", "updates", "", lines))
    return Figure(panels, columns=min(3, len(panels)))
