"""CURL with SAC: the environment's own reward, learned on contrastive codes."""

import functools

from mbrl.algorithms.curl import CURL
from mbrl.config.online import SACConfig
from mbrl.config.pixels import CURLConfig, PixelConfig
from mbrl.nets.pixel_controller import Sight
from mbrl.online.agent import AgentContext
from mbrl.online.pixels.agent import PixelAgent, settings_for
from mbrl_datasets.metadata import Spaces


class CURLAgent(PixelAgent):
    def __init__(self, config: CURLConfig, context: AgentContext) -> None:
        super().__init__(config, context, functools.partial(CURL, config), settings_for(SACConfig, config))

    @classmethod
    def sight_of(cls, config: PixelConfig, spaces: Spaces, name: str) -> Sight:
        return Sight(tuple(key for key, _ in spaces.image_shapes), config.frames)
