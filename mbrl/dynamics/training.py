"""Runs the learners on a model."""

import msgspec
import numpy as np
import torch
from torch import Tensor

from mbrl.config.dynamics import TREES, DynamicsConfig
from mbrl.dynamics import objectives
from mbrl.dynamics.calibration import noise_inputs, remember_range, residuals
from mbrl.dynamics.families import Linear
from mbrl.dynamics.model import Model
from mbrl.dynamics.network import Network
from mbrl.dynamics.objectives import Objective
from mbrl.dynamics.replaying import Evidence, Replay
from mbrl.dynamics.ridge import Ridge
from mbrl.dynamics.schedule import FitSchedule, describe_data, fitting, one_step_schedule, outcome_schedule
from mbrl.dynamics.uncertainty import Uncertainty
from mbrl.dynamics.windows import Mask, subsample
from mbrl.optim.device import resolve_device
from mbrl.optim.loop import Loop
from mbrl.runs.job import Job
from mbrl_datasets.dataset import Dataset

_TREE_ROWS = 200_000
_LINEAR_VALUES, _BLOCKS = 200_000, 32
_NOISE_UPDATES = 300
_NOISE_GAIN, _SIGNIFICANT = 0.02, 3
_ROUNDING = 1e-3  # of a column's change; smaller errors grow with its value, and are no noise


class Trainer:
    """Each phase has its own seed and checkpoint, so a resumed fit matches an unbroken one."""

    def __init__(self, dataset: Dataset, settings: DynamicsConfig, job: Job) -> None:
        self.dataset, self.settings, self.job = dataset, settings, job
        self.device = resolve_device(settings.device)

    def new_model(self, schedule: FitSchedule) -> Model:
        with fitting(schedule.spec, self.settings.seed, self.device):
            model = Model(schedule.spec, describe_data(self.dataset))
        model.network.fit_scales(self.dataset)
        remember_range(model, self.dataset)
        return model.to(self.device).requires_grad_(False)

    def dynamics(self, name: str, model: Model, schedule: FitSchedule, allowed: Mask) -> None:
        assert isinstance(model.network, Network)
        simulates = len(schedule.strides) > 1 or model.history
        objective = (objectives.RolloutObjective if simulates else objectives.OneStepObjective)(
            model.network, model.members, schedule
        )
        objective.load(self.dataset, allowed)
        self._run(name, model, objective, schedule.updates, model.network.family.capturable)

    def least_squares(self, model: Model, allowed: Mask) -> None:
        """For the linear family. Each member weighs blocks of the log anew, as in a Bayesian bootstrap."""
        network = model.network
        assert isinstance(network, Network) and isinstance(network.family, Linear)
        rows = subsample(np.flatnonzero(allowed & self.dataset.has_next), _LINEAR_VALUES // network.ports.inputs)
        inputs, targets = objectives.one_step_table(network, self.dataset, rows).split(network.ports.inputs, -1)
        weights = torch.from_numpy(np.random.default_rng(self.settings.seed).exponential(size=(model.members, _BLOCKS)))
        fits = [Ridge(inputs, targets, 1e-10, row[np.arange(len(rows)) * _BLOCKS // len(rows)]) for row in weights]
        whole = Ridge(inputs, targets, 1e-10)
        for name in ("weight", "bias"):
            members = torch.stack([getattr(fit, name) for fit in fits])
            getattr(network.family, name).data.copy_(members - members.mean(0) + getattr(whole, name))

    def outcomes(self, name: str, model: Model, allowed: Mask, schedule: FitSchedule | None = None) -> None:
        if model.head is None:
            return
        schedule = outcome_schedule(schedule or one_step_schedule(self.dataset, self.settings))
        objective = objectives.OutcomeObjective(model, schedule)
        objective.load(self.dataset, allowed)
        self._run(name, model, objective, schedule.updates)
        if model.head.trees is not None:
            rows = objective.table[:: int(np.ceil(len(objective.table) / _TREE_ROWS))]
            model.head.trees.fit(rows[:, : model.head.step_size], rows[:, -3], model.spec.options.get("trees", TREES))

    def noise(self, model: Model, evidence: Evidence) -> None:
        """Let the size of the noise depend on the state and action, in the columns where held-out rows show it."""
        spec = msgspec.structs.replace(model.spec, noise_varies=True)
        with fitting(spec, self.settings.seed, self.device):
            varying = Uncertainty(spec, model.network.input_size).to(self.device)
        assert varying.net is not None

        def problem(result: Replay) -> tuple[Tensor, Tensor]:
            sizes = residuals(model, result).abs().to(self.device) + 1e-12
            return torch.cat(noise_inputs(model, self.dataset, result), -1), sizes / sizes.mean(0)

        schedule = FitSchedule(spec, _NOISE_UPDATES, 256, 0.01, weight_decay=0.1)
        objective = objectives.NoiseObjective(varying.net, 1, schedule)
        objective.load(*problem(evidence.training))
        self._run("noise", model, objective, schedule.updates)
        inputs, sizes = problem(evidence.step)
        gains = sizes - objectives.laplace_loss(varying.net(inputs), sizes)  # over a constant scale
        varies = gains.mean(0) > (_SIGNIFICANT * gains.std(0) / len(gains) ** 0.5).clamp(min=_NOISE_GAIN)
        change = model.network.scales.change.std.cpu()
        varies &= (evidence.step.error[0].sqrt() > _ROUNDING * change).to(self.device)
        if varies.any():
            weight, bias = varying.net.layers[-1]
            weight.data *= varies
            bias.data *= varies
            model.spec, model.uncertainty = spec, varying

    def _run(self, name: str, model: Model, objective: Objective, updates: int, accelerated: bool = True) -> None:
        objective.to(self.device).requires_grad_(True)
        with fitting(model.spec, self.settings.seed + 1, self.device):
            Loop(name, objective, objective.update, updates, self.job, accelerated, compile="off").run()
        objective.requires_grad_(False)
