"""An inspection as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mbrl.data.figures import column_figure, named_columns, overview
from mbrl.data.inspection import Inspection
from mbrl.data.sources import Source
from mbrl.runs.job import Destination, save_output
from mbrl.runs.page import is_page, render_page
from mbrl.runs.recorder import write_plots
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.spaces import as_images

PLOTTED_OF_EACH_KIND = 12
FRAMES, FRAME_SIDE = 8, 192


def publish_inspection(inspection: Inspection, sources: Sequence[Source], asked: Destination) -> None:
    """Write what was asked for. Looking at data is no experiment, so it is not tracked."""
    asked.check(one.data for one in sources if isinstance(one.data, Path))
    destination = replace(asked, plots=None, recognise=lambda path: is_page(path, "inspect"))
    save_output(destination, lambda path: path.write_text(render(inspection), encoding="utf-8"), inspection.metrics)
    if asked.plots is not None:
        write_plots(Path(asked.plots), {"dataset": overview(inspection.dataset).plain()})


def render(inspection: Inspection) -> str:
    dataset, spaces = inspection.dataset, inspection.dataset.spaces
    columns = named_columns(dataset)
    left_out = {*spaces.observation_names[PLOTTED_OF_EACH_KIND:], *spaces.action_names[PLOTTED_OF_EACH_KIND:]}
    return render_page(
        "data/report.html",
        "inspect",
        Path(inspection.name).name,
        metrics=inspection.metrics,
        facts=dataset.facts() | inspection.facts(),
        episodes=overview(dataset) if len(dataset.episode_stops) > 1 else None,
        plots={name: column_figure(dataset, values) for name, values in columns.items() if name not in left_out},
        left_out=len(left_out),
        frames=_frames(dataset),
    )


def _frames(dataset: Dataset) -> dict[str, dict[int, str]]:
    """For each camera, rows spread over the first episode and their pictures, as PNG in base 64."""
    rows = np.unique(np.linspace(0, dataset.episode_stops[0] - 1, FRAMES).astype(int))
    cameras = as_images(dataset.observations[rows], dataset.spaces)
    return {key: dict(zip(rows.tolist(), map(_png, images), strict=True)) for key, images in cameras.items()}


def _png(image: NDArray[np.uint8]) -> str:
    from PIL import Image

    image = image.squeeze()
    while image.ndim > 3:  # a stack of frames, of which the last is the newest
        image = image[-1]
    if image.ndim == 3:
        image = np.moveaxis(image, 0, -1) if image.shape[0] < image.shape[-1] else image
        image = image[..., -3:] if image.shape[-1] % 3 == 0 else image[..., -1]
    picture, content = Image.fromarray(np.atleast_2d(image)), io.BytesIO()
    picture.thumbnail((FRAME_SIDE, FRAME_SIDE))
    picture.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()
