"""`play`: a policy in a window, or recorded as MP4 or GIF."""

import contextlib
import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.collection import screens
from mbrl.collection.collector import Collector
from mbrl.collection.episodes import Episode, EpisodeSpec, outcomes, team_outcomes
from mbrl.config.episodes import PLAY, PlayConfig
from mbrl.config.user_code import cause
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvLike, runs_own_code
from mbrl.policies.checks import check_fit
from mbrl.policies.functions import AnyPolicy, FunctionPolicy, PolicyLike, resolve_policy
from mbrl.runs.files import writing
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, Job, start_job
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.teams import returns_text
from mbrl_datasets.text import brief

_USUAL_FPS, _MOST_FPS = 30, 60


@dataclass(frozen=True)
class Playback:
    path: Path | None
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return brief(self, episodes=self.metrics["episodes"], mean_return=self.metrics["mean_return"], path=self.path)

    def summary(self) -> str:
        found = self.metrics
        pairs = enumerate(zip(found["lengths"], found["returns"], strict=True))
        lines = [f"Episode {index}: {steps:,} steps, return {total:.5g}." for index, (steps, total) in pairs]
        if "agent_returns" in found:
            lines.append(f"Mean by agent: {returns_text(found['agent_returns'])}.")
        if self.path:
            lines.append(f"Wrote {found['frames']:,} frames to {self.path}.")
        return "\n".join(lines) or "The window was closed before an episode ended."


@isolated
def play(
    policy: PolicyLike,
    env: EnvLike | None = None,
    out: str | Path | None = None,
    *,
    force: bool = False,
    config: PlayConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    **settings: Any,
) -> Playback:
    """Show episodes in a window, or record them in `out`, an .mp4 or .gif. They start as those of `evaluate` do."""
    resolved, suffix = PLAY.resolve(config, **settings), None if out is None else Path(out).suffix.lower()
    if suffix is not None and suffix not in screens.RECORDERS:
        raise MbrlError(f"Cannot record {out}. End --out with .mp4 or .gif.")
    actor = resolve_policy(policy)
    spec = EpisodeSpec.of(resolved, actor, (resolved.env or _own_env(actor)) if env is None else env, 1, is_test=True)
    destination = Destination(out, force, metrics, is_file=True, recognise=screens.is_recording)
    # SDL's own use of OpenGL would take MuJoCo's context from it.
    video = {"SDL_VIDEODRIVER": "dummy"} if suffix else {"SDL_FRAMEBUFFER_ACCELERATION": "0"}
    with (
        screens.defaults(PYGAME_HIDE_SUPPORT_PROMPT="1", SDL_AUDIODRIVER="dummy", **video),
        _open_drawing(spec) as envs,
        screens.defaults(**screens.offscreen_gl()),  # only now, since importing MuJoCo fails if the library is missing
    ):
        check_fit(actor, envs.spaces, envs.source.name)
        with start_job(
            "play", resolved, destination, spec.inputs, envs.identity | {"env_args": envs.source.args}
        ) as job:
            recording = None if job.scratch is None else job.scratch / f"frames{suffix}"
            found = _show(spec, envs, resolved, job, recording)
            job.finish(recording.replace if recording else None, found)
    return Playback(None if out is None else Path(out), job.metrics)


def _own_env(actor: AnyPolicy) -> str | None:
    name = None if actor is None or isinstance(actor, FunctionPolicy) else actor.info.env_id
    if name is not None and runs_own_code(name):
        raise MbrlError(
            f"This policy was trained in {name}, and a policy folder never chooses code to import. "
            f"If you trust that name, add: --env {name}"
        )
    return name


def _open_drawing(spec: EpisodeSpec) -> contextlib.closing[EnvBatch]:
    """An instance, or an environment that takes no `render_mode`, may still give pictures as it is."""
    if not spec.source.is_instance:
        try:
            return replace(spec, source=spec.source.variant({"render_mode": "rgb_array"})).open()
        except MbrlError as error:
            if not (isinstance(error.__cause__, TypeError) and "render_mode" in str(error)):
                raise
    return spec.open()


def _show(spec: EpisodeSpec, envs: EnvBatch, config: PlayConfig, job: Job, recording: Path | None) -> dict[str, Any]:
    rate = config.fps or envs.first.metadata.get("render_fps") or _USUAL_FPS
    stride, frames, episodes = math.ceil(rate / _MOST_FPS), 0, list[Episode]()
    with contextlib.ExitStack() as stack:
        if recording:
            stack.enter_context(writing(recording))
            show = stack.enter_context(screens.RECORDERS[recording.suffix](recording, rate / stride))
        else:
            show = stack.enter_context(screens.window(envs.source.name, rate / stride))
        advance = stack.enter_context(job.progress("Playing", config.episodes))

        def draw() -> None:
            nonlocal frames
            show(_frame(envs))
            frames += 1

        def run() -> None:
            """Draws each episode's first and last state, and every `stride`-th between them."""
            collector = Collector(spec, envs)
            with spec.one_thread(), contextlib.suppress(screens.WindowClosed):
                for index in range(config.episodes):
                    collector.start(0, index)
                    for step in itertools.count():
                        if step % stride == 0:
                            draw()
                        if ended := collector.step([0], config.max_steps):
                            break
                    draw()
                    episodes.extend(ended)
                    advance()

        envs.watched(run)
    return {
        "env": envs.source.name,
        "episodes": len(episodes),
        **(outcomes(episodes) if episodes else {"mean_return": None}),
        **team_outcomes(episodes, envs.spaces),
        "returns": [episode.rewards.sum() for episode in episodes],
        "lengths": [len(episode) for episode in episodes],
        "frames": frames,
    }


def _frame(envs: EnvBatch) -> screens.Frame:
    name = envs.source.name
    try:
        frame: Any = envs.first.render()
    except NotImplementedError:
        frame = None
    except Exception as error:
        remedy = "Fix its render(), or install what it lacks; pygame comes with pip install '.[video]'."
        if hasattr(envs.first.unwrapped, "mujoco_renderer"):
            remedy = "Without a display MuJoCo needs EGL. On Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri"
        raise MbrlError(f"The environment {name} cannot draw: {cause(error)}. {remedy}") from error
    if np.ndim(frame) != 3 or np.shape(frame)[2] not in (3, 4):
        raise MbrlError(
            f"The environment {name} gives no picture. With render_mode='rgb_array', its render() must return a "
            "[height, width, 3] array. To score a policy without one, use `mbrl evaluate`."
        )
    return np.asarray(frame, np.uint8)[..., :3]
