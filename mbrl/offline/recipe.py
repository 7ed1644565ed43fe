"""Decides, once and before any training, all that an offline run will do. It is pure: no clock, file or randomness."""

from collections.abc import Mapping
from typing import Any

import msgspec

from mbrl.algorithms.task import Sizes
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.offline import AutoConfig, BCConfig, OfflineConfig
from mbrl.config.settings import PARTS
from mbrl.config.sizing import Choice
from mbrl.dynamics.model import Model
from mbrl.dynamics.trust import distrust
from mbrl.nets.features import Features, FeatureSpec
from mbrl.offline.sizing import fill, has_better_episodes
from mbrl.plants.gradient import GradientConfig
from mbrl.plants.plant import Plant
from mbrl.runs.files import plain
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

RACE_SHARE = 0.3  # of its updates, after which a losing algorithm is dropped
_BEST_FRACTIONS = (0.5, 0.25)  # of the steps; fewer would leave a clone too little to learn from


class LearnerSpec(msgspec.Struct, frozen=True):
    """One stack of candidates."""

    config: OfflineConfig
    sizes: Sizes
    reasons: dict[str, str]  # for each setting that followed the data
    features: FeatureSpec
    races: bool  # whether it is dropped early if another leads

    @property
    def name(self) -> str:
        """Of its checkpoint too."""
        return self.config.choice

    @property
    def settings(self) -> dict[str, Any]:
        """All that is in force. What is switched off is left out."""
        values = {name: value for name, value in self.config.as_dict().items() if value is not None}
        return {name: values[name] for name in values if name not in self.config.unused} | {
            "adam_betas": self.sizes.betas
        }


class Recipe(msgspec.Struct, frozen=True):
    learners: tuple[LearnerSpec, ...]  # the first one's first candidate is the baseline
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """As recipe.json holds it."""
        learners = {
            each.name: {
                "settings": each.settings,
                "reasons": each.reasons,
                "features": each.features,
                "races": each.races,
            }
            for each in self.learners
        }
        return plain({"learners": learners, "notes": self.notes})

    def summary(self) -> str:
        lines = [
            f"  {each.config.title:<8} {name:<20}{_text(each.settings[name]):<18} {reason}"
            for each in self.learners
            for name, reason in each.reasons.items()
        ]
        return "\n".join(["Recipe:", *(f"  {note}" for note in self.notes), *lines])


def needs_model(config: OfflineConfig) -> bool:
    return any(each.needs_model for each in rivals(config)) or (config.select and config.has_candidates)


def make_recipe(
    config: OfflineConfig, dataset: Dataset, model: Model | None, plant: Plant | None, share: float = 1.0
) -> Recipe:
    """`share` is that of the updates which the time limit allows."""
    configs, competes = rivals(config), config.select and config.has_candidates
    doubt = distrust(model) if model else None
    notes = [f"Cloning is the baseline, and {config.title} must beat it in the model."]
    if doubt and competes:
        configs, notes = [cloning(config, dataset, (1.0,))], [f"Only cloning is trained. {doubt}"]
    elif doubt and any(each.needs_model for each in configs):
        raise MbrlError(f"{config.choice} learns inside a model. {doubt}")
    elif not competes:
        notes = ["The settings name one candidate, so nothing is compared."]
    elif isinstance(config, BCConfig):
        configs = [cloning(config, dataset, config.best_fractions)]
    else:
        configs = [cloning(config, dataset), *configs]
    suited, races = plant.choices if plant else {}, len(configs) > 2
    learners = [learner_spec(each, dataset, suited, share, races=races and each is not configs[0]) for each in configs]
    if races:
        notes.append(f"The others race, and the worse half stops after {RACE_SHARE:.0%} of its updates.")
    if plant:
        notes.append("The data is a plant's, so candidates meet new set-points, sensor noise and actuator faults.")
        if len(learners) > 1:
            own = GradientConfig(seed=config.seed, rate_decay=config.rate_decay)
            learners.insert(1, learner_spec(own, dataset, suited | own.choices(config), share, plant.features))
    return Recipe(tuple(learners), tuple(notes))


def learner_spec(
    config: OfflineConfig,
    dataset: Dataset,
    suited: Mapping[str, Choice],
    share: float = 1.0,
    features: FeatureSpec | None = None,
    races: bool = False,
) -> LearnerSpec:
    features = features or FeatureSpec()
    return LearnerSpec(*fill(config, dataset, Features(dataset.spaces, features).size, suited, share), features, races)


def rivals(config: OfflineConfig) -> list[OfflineConfig]:
    """The algorithms that a run trains, without the cloning baseline."""
    if not isinstance(config, AutoConfig):
        return [config]
    kinds = list(dict.fromkeys(map(TRAIN_OFFLINE.choose, config.algos)))
    if unfit := [kind for kind in kinds if issubclass(kind, AutoConfig | BCConfig)]:
        raise MbrlError(f"'{unfit[0]().choice}' cannot race. Leave it out of algos.")
    return [TRAIN_OFFLINE.resolve(algo=kind, **_shared(config) | config.parts) for kind in kinds]


def cloning(config: OfflineConfig, dataset: Dataset, fractions: tuple[float, ...] = ()) -> BCConfig:
    """The baseline, stacked with clones of the best episodes: those given, or the usual ones where that makes sense."""
    if not fractions and has_better_episodes(dataset):
        fractions = _BEST_FRACTIONS
    baseline = config if isinstance(config, BCConfig) else BCConfig(**_shared(config))
    return msgspec.structs.replace(baseline, best_fractions=tuple(dict.fromkeys((1.0, *fractions))))


def _shared(config: OfflineConfig) -> dict[str, Any]:
    """For the rest, each algorithm has its own default. Where those differ, `AutoConfig`'s is None."""
    shared = {*OfflineConfig.__struct_fields__} - {*PARTS, "preset"}  # the baseline stays clear of the user's code
    return {name: value for name, value in config.changed().items() if name in shared}


def _text(value: Any) -> str:
    return (
        ", ".join(map(_text, value))
        if isinstance(value, list)
        else f"{value:.3g}"
        if type(value) is float
        else str(value)
    )
