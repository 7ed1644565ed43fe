"""`fit-dynamics`: from a dataset to a model, with a report on how far it can be trusted."""

from pathlib import Path
from typing import Any

from mbrl.config.dynamics import FIT_DYNAMICS, DynamicsConfig
from mbrl.data.loading import load_input
from mbrl.data.sources import Sources
from mbrl.dynamics.families import family_type
from mbrl.dynamics.fit import fit_and_report
from mbrl.dynamics.loading import check_columns, load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.search import Search
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Callbacks, start_job
from mbrl.runs.outputs import Destination
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import require_one_agent_on_vectors

_PERIOD_TOLERANCE = 0.05


@isolated
def fit_dynamics(
    dataset: Sources,
    out: str | Path | None = None,
    *,
    validate: Sources | None = None,
    callbacks: Callbacks = (),
    force: bool = False,
    config: DynamicsConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Fit a dynamics model, and report how far it can be trusted.

    Errors are reported on `validate` if it is given. It takes no part in fitting or in any choice.
    """
    chosen = FIT_DYNAMICS.resolve(config, **settings)
    data, source = load_input(dataset)
    inputs, validation = {"dataset": source}, None
    require_one_agent_on_vectors(data.spaces, source.path or "The dataset", "fit-dynamics")
    if validate is not None:
        validation, inputs["validate"] = load_input(validate)
        _check_validation(data, validation)
    program = family_type(chosen.family).options(data.spaces, chosen).get("program")  # an edited equation is a new job
    destination = Destination(out, force, metrics, plots)
    with start_job(
        "fit-dynamics", chosen, destination, inputs, program and {"equation_steps": program}, callbacks
    ) as job:
        if job.done and out is not None:
            return load_model(out)
        model = fit_and_report(Search(data, chosen, job), validation, job).cpu()
        job.finish(model.write, model.metrics)
        model.metrics = job.metrics
    model.path = None if out is None else Path(out)
    return model


def _check_validation(dataset: Dataset, validation: Dataset) -> None:
    require_one_agent_on_vectors(validation.spaces, "The validation data", "fit-dynamics")
    check_columns(dataset.spaces, validation.spaces, "the validation data")
    if validation.has_next.sum() < 2:
        raise MbrlError("The validation data has no steps to predict. Give a longer file to --validate.")
    fitted, other = dataset.metadata.step_seconds, validation.metadata.step_seconds
    if fitted and other and abs(other / fitted - 1) > _PERIOD_TOLERANCE:
        raise MbrlError(
            f"The dataset has a row every {fitted:g} s, but the validation data every {other:g} s. Resample one."
        )
