"""The experience as an actor sees it through an encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mbrl.nets.encoder import Encoder
from mbrl.nets.pixel_controller import Sight
from mbrl.online.experience import Experience
from mbrl.optim.device import device_of
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import Metadata

_BLOCK_VALUES = 1 << 20


class CodedExperience(Experience):
    """The same rows as `images`, with what `PixelController.look` would give in place of each observation.

    `restate` may change their rewards and endings.
    """

    def __init__(
        self, images: Experience, steps: int, sight: Sight, encoder: Encoder, restate: Callable[[Dataset], Dataset]
    ) -> None:
        spaces = sight.latent_spaces(images.metadata.spaces, encoder.spec.outputs)
        super().__init__(Metadata(spaces=spaces), [], images.logged + steps)
        self._images, self._sight, self._encoder, self._restate = images, sight, encoder, restate
        self.logged = images.logged
        # Of each row's observation and next observation.
        self.codes = torch.zeros(images.logged + steps, 2, len(sight.keys), encoder.spec.outputs)

    @property
    def open_from(self) -> int:
        return self._images.open_from

    def follow(self, afresh: bool = False) -> None:
        """Encode the rows that have come since the last call, or all of them once the encoder has changed."""
        first, stop, frames = 0 if afresh else self.rows, self._images.rows, self._sight.frames
        if first == stop:
            return
        block = max(1, _BLOCK_VALUES // self._images.metadata.spaces.observation_size)
        for start in range(first, stop, block):
            self._encode(start, min(start + block, stop))
        # The row before the new ones is written again, since its episode may have gone on.
        first, back = max(0, first - 1), max(0, first - frames)
        seen, codes = self._images.dataset(back), self.codes[back:stop]
        rows, starts = np.arange(len(seen)), np.repeat(seen.episode_starts, seen.episode_lengths)
        recent = [codes[np.maximum(rows - lag, starts), 0] for lag in range(frames)]
        arrays = seen.arrays | {
            "observations": self._sight.describe(codes[:, 0], recent[1:]).numpy(),
            "next_observations": self._sight.describe(codes[:, 1], recent[:-1]).numpy(),
        }
        kept: dict[str, Any] = {name: array[first - back :] for name, array in arrays.items()}
        self._write(first, self._restate(Dataset(**kept, metadata=self.metadata)))
        self.rows = stop

    @torch.no_grad()
    def _encode(self, first: int, stop: int) -> None:
        """An image that repeats the one before it is encoded once, as are most goals and every next observation."""
        seen, device = self._images.dataset(first, stop), device_of(self._encoder)
        for key, columns in enumerate(self._sight.columns(seen.spaces)):
            pairs = np.stack([seen.observations[:, columns], seen.next_observations[:, columns]], 1)
            images: NDArray[np.uint8] = pairs.reshape(2 * len(seen), -1)
            is_new = np.append(True, (images[1:] != images[:-1]).any(1))
            codes = self._encoder(torch.from_numpy(images[is_new]).to(device)).cpu()
            self.codes[first:stop, :, key] = codes[is_new.cumsum() - 1].unflatten(0, (-1, 2))
