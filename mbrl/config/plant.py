"""Settings for controllers of plants: logs of a running process, as opposed to episodes of a task."""

from typing import Annotated

from msgspec import Meta

from mbrl.config.settings import Settings, about
from mbrl.config.values import Fraction, NonNegative


class PlantSettings(Settings, frozen=True):
    plant: Annotated[bool | None, about("Treat the data as the log of a running process. Follows the data.")] = None
    control_period: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)] | None,
        about("Plants: logged steps for which an action is held. Follows the settling time."),
    ] = None
    move_penalty: Annotated[
        NonNegative | None, about("Plants: reward lost for moving the actuators across their whole range. Small.")
    ] = None
    disturbance: Annotated[
        Fraction, about("Plants: largest constant input disturbance, as a share of the actuator's range.")
    ] = 0.25
