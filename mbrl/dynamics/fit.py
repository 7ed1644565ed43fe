"""Fitting a model to a dataset."""

from typing import Any

import msgspec

from mbrl.config.dynamics import AutoDynamicsConfig, DynamicsConfig
from mbrl.dynamics import report
from mbrl.dynamics.calibration import between
from mbrl.dynamics.linear import LinearModel
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import one_step_sample, replay, segments
from mbrl.dynamics.schedule import fitting
from mbrl.dynamics.search import Search
from mbrl.runs.job import Job, silent_job
from mbrl_datasets.dataset import Dataset

_VALIDATION_ROWS = 50_000
_LISTED_ROWS = 1000


def fit_model(dataset: Dataset, settings: DynamicsConfig | None = None, job: Job | None = None) -> Model:
    """The same model without the costly report, for use inside another job. It is left on the settings' device."""
    search = Search(dataset, settings or AutoDynamicsConfig(), job or silent_job())
    with fitting(search.first.spec, search.settings.seed, search.trainer.device):
        model, _ = search.checked_model()
        search.complete(model)
    model.metrics = _basic_metrics(search, model)
    return model


def fit_and_report(search: Search, validation: Dataset | None, job: Job) -> Model:
    dataset, held = search.dataset, search.held
    with fitting(search.first.spec, search.settings.seed, search.trainer.device):
        model, evidence = search.checked_model()
        bands = report.noisy_bands(model, dataset, held)
        scale = report.band_scale(bands)
        if validation is None:
            linear, bands = LinearModel(model.network, dataset, ~held), bands._replace(radius=bands.radius * scale)
            accuracy = report.accuracy(model, linear, dataset, held, evidence.step, evidence.run, bands)
        search.complete(model)
        if validation is not None:
            linear, everything = LinearModel(model.network, dataset, dataset.has_next), validation.has_next
            step = one_step_sample(model, validation, everything, _VALIDATION_ROWS)
            run = replay(model, validation, *segments(model, validation, everything))
            if search.learns_from_all_rows:
                scale = between(scale, report.band_scale(report.noisy_bands(model, dataset, None)))
            bands = report.noisy_bands(model, validation, None, scale)
            accuracy = report.accuracy(model, linear, validation, None, step, run, bands)
        responses = report.responses(model, search.draws)
    for name, figure in (accuracy.figures | responses.figures).items():
        job.plot(name, figure)
    model.metrics = _basic_metrics(search, model) | accuracy.metrics | responses.metrics
    return model


def _basic_metrics(search: Search, model: Model) -> dict[str, Any]:
    constants = model.network.constants()
    return (
        {
            "model": model.spec.family,
            "verdict": model.trust.verdict,
            "one_step_nmse": model.trust.one_step_nmse,
            "history": model.history,
            "rollout": sum(search.schedules[-1].strides) if search.schedules else 1,
            "wild_rows": search.wild_rows[:_LISTED_ROWS].tolist(),
            "candidates": search.candidates,
            "held_out": "episodes" if search.by_episode else "time blocks",
            "held_out_rows": int(search.held.sum()),
            "fitted_on_all_rows": search.learns_from_all_rows,
            "trust": msgspec.json.decode(msgspec.json.encode(model.trust)),
        }
        | ({"loss": "simulation" if search.identified.simulates else "prediction"} if search.identified else {})
        | ({"constants": constants} if constants else {})
    )
