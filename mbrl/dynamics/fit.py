"""Fitting a model to a dataset."""

from pathlib import Path
from typing import Any

import msgspec

from mbrl.config.dynamics import FIT_DYNAMICS, DynamicsConfig, EnsembleConfig
from mbrl.data.loading import load_dataset
from mbrl.dynamics import report
from mbrl.dynamics.calibration import between
from mbrl.dynamics.linear import LinearModel
from mbrl.dynamics.loading import check_columns
from mbrl.dynamics.loading import load_model as load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import one_step_sample, replay, segments
from mbrl.dynamics.schedule import family_options, fitting
from mbrl.dynamics.search import Search
from mbrl.runs.job import Destination, Input, Job, silent_job, start_job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import require_one_agent_on_vectors

_VALIDATION_ROWS = 50_000
_PERIOD_TOLERANCE = 0.05


def fit_dynamics(
    dataset: Dataset | str | Path,
    out: str | Path | None = None,
    *,
    validate: Dataset | str | Path | None = None,
    force: bool = False,
    config: str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Fit a dynamics model, and report how far it can be trusted.

    Errors are reported on `validate` if it is given. It takes no part in fitting or in any choice.
    """
    if callable(equation := settings.get("equation")):
        settings["equation"] = f"{equation.__module__}:{equation.__qualname__}"
    chosen = FIT_DYNAMICS.resolve(config, **settings)
    sources = {name: source for name, source in (("dataset", dataset), ("validate", validate)) if source is not None}
    loaded = {name: load_dataset(source) for name, source in sources.items()}
    for name, source in sources.items():
        require_one_agent_on_vectors(loaded[name].spaces, source, "fit-dynamics")
    data, validation = loaded["dataset"], loaded.get("validate")
    if validation is not None:
        _check_validation(data, validation)
    inputs = {
        name: Input(loaded[name].content_hash, None if isinstance(source, Dataset) else source)
        for name, source in sources.items()
    }
    program = family_options(data, chosen).get("program")  # editing an equation changes the job
    destination = Destination(out, force, metrics, plots)
    with start_job("fit-dynamics", chosen, destination, inputs, program and {"equation_steps": program}) as job:
        if job.done and out is not None:
            return load_model(out)
        model = _fit_and_report(Search(data, chosen, job), validation, job).cpu()
        job.finish(model.write, model.metrics)
        model.metrics = job.metrics
    model.path = None if out is None else Path(out)
    return model


def fit_model(dataset: Dataset, settings: DynamicsConfig | None = None, job: Job | None = None) -> Model:
    """The same model without the costly report, for use inside another job. It is left on the settings' device."""
    search = Search(dataset, settings or EnsembleConfig(), job or silent_job())
    with fitting(search.schedules[0].spec, search.settings.seed, search.trainer.device):
        model, _ = search.checked_model()
        search.complete(model)
    model.metrics = _basic_metrics(search, model)
    return model


def unfitted_model(dataset: Dataset, settings: DynamicsConfig) -> Model:
    """A stand-in with random weights, for counting work before the fit."""
    search = Search(dataset, settings, silent_job())
    return search.trainer.new_model(search.schedules[0])


def _fit_and_report(search: Search, validation: Dataset | None, job: Job) -> Model:
    dataset, held = search.dataset, search.held
    with fitting(search.schedules[0].spec, search.settings.seed, search.trainer.device):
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
        responses = report.responses(model)
    for name, figure in (accuracy.figures | responses.figures).items():
        job.plot(name, figure)
    model.metrics = _basic_metrics(search, model) | accuracy.metrics | responses.metrics
    return model


def _basic_metrics(search: Search, model: Model) -> dict[str, Any]:
    constants = model.network.family.constants()
    return {
        "model": model.spec.family,
        "verdict": model.trust.verdict,
        "one_step_nmse": model.trust.one_step_nmse,
        "history": model.history,
        "rollout": sum(search.schedules[-1].strides),
        "candidates": search.candidates,
        "held_out": "episodes" if search.by_episode else "time blocks",
        "held_out_rows": int(search.held.sum()),
        "fitted_on_all_rows": search.learns_from_all_rows,
        "trust": msgspec.json.decode(msgspec.json.encode(model.trust)),
    } | ({"constants": constants} if constants else {})


def _check_validation(dataset: Dataset, validation: Dataset) -> None:
    check_columns(dataset.spaces, validation.spaces, "the validation data")
    if validation.has_next.sum() < 2:
        raise MbrlError("The validation data has no steps to predict. Give a longer file to --validate.")
    fitted, other = dataset.metadata.step_seconds, validation.metadata.step_seconds
    if fitted and other and abs(other / fitted - 1) > _PERIOD_TOLERANCE:
        raise MbrlError(
            f"The dataset has a row every {fitted:g} s, but the validation data every {other:g} s. Resample one."
        )
