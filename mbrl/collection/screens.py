"""Where `play` sends its frames, one at a time: a window, a GIF or an MP4."""

import contextlib
import ctypes.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError, import_extra

Frame = NDArray[np.uint8]  # [height, width, 3]
Show = Callable[[Frame], None]

_MARK = "written by mbrl play"
_SHORTEST_GIF_DELAY = 20  # milliseconds; viewers slow down anything shorter


class WindowClosed(Exception):
    pass


@contextlib.contextmanager
def defaults(**variables: str) -> Iterator[None]:
    """Set the environment variables that the user has not, inside the block."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def offscreen_gl() -> dict[str, str]:
    """What makes MuJoCo draw without a display."""
    if sys.platform != "linux":
        return {}
    if ctypes.util.find_library("EGL"):
        return {"MUJOCO_GL": "egl", "EGL_LOG_LEVEL": "fatal"}
    return {} if os.environ.get("DISPLAY") else {"MUJOCO_GL": "osmesa"}


@contextlib.contextmanager
def window(title: str, fps: float) -> Iterator[Show]:
    pygame = import_extra("pygame", "video")
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))):
        with contextlib.suppress(pygame.error):
            pygame.display.init()
    # Finding no display, SDL quietly takes a driver that shows nothing.
    driver = pygame.display.get_driver() if pygame.display.get_init() else None
    try:
        if driver is None or (driver in ("offscreen", "dummy") and driver != os.environ.get("SDL_VIDEODRIVER")):
            raise MbrlError("There is no display for a window. Record a file with --out play.mp4 or --out play.gif.")
        clock = pygame.time.Clock()

        def show(frame: Frame) -> None:
            picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
            if pygame.display.get_surface() is None:
                pygame.display.set_mode(picture.get_size())
                pygame.display.set_caption(title)
            pygame.display.get_surface().blit(picture, (0, 0))
            pygame.display.flip()
            if any(event.type == pygame.QUIT for event in pygame.event.get()):
                raise WindowClosed
            clock.tick(fps)

        yield show
    finally:
        pygame.display.quit()


@contextlib.contextmanager
def gif(path: Path, fps: float) -> Iterator[Show]:
    """Pillow's own `save` would hold every frame."""
    from PIL import GifImagePlugin, Image

    delay = max(_SHORTEST_GIF_DELAY, 10 * round(100 / fps))
    with path.open("wb") as file:

        def show(frame: Frame) -> None:
            picture = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
            if not file.tell():
                file.writelines(GifImagePlugin.getheader(picture.copy(), info={"loop": 0, "comment": _MARK})[0])
            file.writelines(GifImagePlugin.getdata(picture, duration=delay, include_color_table=True))

        yield show
        file.write(b";")


@contextlib.contextmanager
def mp4(path: Path, fps: float) -> Iterator[Show]:
    ffmpeg = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    # Each PPM frame states its own size. Players need even sides, and fixed threads give the same bytes.
    reading = ["-loglevel", "error", "-f", "image2pipe", "-c:v", "ppm", "-framerate", str(fps), "-i", "-"]
    coding = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-threads", "2"]
    command = [ffmpeg, *reading, *coding, "-metadata", f"comment={_MARK}", "-y", f"file:{path}"]
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as encoder,
    ):

        def show(frame: Frame) -> None:
            assert encoder.stdin
            encoder.stdin.writelines([b"P6 %d %d 255\n" % frame.shape[1::-1], frame.tobytes()])

        yield show
    if encoder.returncode:
        raise MbrlError("ffmpeg could not write the video. Check the free space, or record a .gif.")


RECORDERS = {".gif": gif, ".mp4": mp4}


def is_recording(path: Path) -> bool:
    """Whether `play` wrote this file. A GIF has the mark near its start, and an MP4 near its end."""
    with path.open("rb") as file:
        head = file.read(1024)
        file.seek(max(0, path.stat().st_size - 1024))
        return _MARK.encode() in head + file.read()
