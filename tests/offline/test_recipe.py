import dataclasses
import itertools
import json

import msgspec
import numpy as np
import pytest

import mbrl
from mbrl.config import AutoConfig, TD3BCConfig
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.offline import OfflineConfig
from mbrl.offline.recipe import make_recipe, rivals
from mbrl_datasets.metadata import numbered_spaces


def widened(drift, observations, actions=1):
    spaces = numbered_spaces(observations, (-1.0,) * actions, (1.0,) * actions)
    arrays = {name: getattr(drift, name).repeat(observations, 1) for name in ("observations", "next_observations")}
    metadata = msgspec.structs.replace(drift.metadata, spaces=spaces)
    return dataclasses.replace(drift, metadata=metadata, actions=drift.actions.repeat(actions, 1), **arrays)


@pytest.mark.parametrize("algo", TRAIN_OFFLINE.choices)
def test_a_recipe_repeats_and_leaves_nothing_to_follow_the_data(drift, drift_model, algo):
    first, second = (make_recipe(TRAIN_OFFLINE.resolve(algo=algo), drift, drift_model, None) for _ in range(2))
    assert first == second
    for learner in first.learners:
        assert learner.reasons.keys() >= {"updates", "hidden", "learning_rate"}
        assert all(learner.settings[name] is not None and reason for name, reason in learner.reasons.items())
        assert make_recipe(learner.config, drift, drift_model, None).learners[-1].sizes == learner.sizes


def test_given_settings_stand_and_need_no_reason(drift, drift_model):
    learner = make_recipe(TD3BCConfig(updates=77, tau=0.5), drift, drift_model, None).learners[-1]
    assert (learner.sizes.updates, learner.sizes.tau) == (77, 0.5)
    assert not {"updates", "tau"} & learner.reasons.keys()


def test_racers_take_what_was_given_even_if_it_is_someone_s_default():
    assert {each.n_step for each in rivals(AutoConfig(n_step=1))} == {1}
    assert [each.n_step for each in rivals(AutoConfig())] == [type(each)().n_step for each in rivals(AutoConfig())]
    for racer, name in itertools.product(rivals(AutoConfig()), OfflineConfig.__struct_fields__):
        assert getattr(AutoConfig(), name) in (None, getattr(racer, name)), name


def test_no_column_or_action_switches_the_recipe(drift, drift_model):
    for shapes in ([(columns, 1) for columns in range(1, 20)], [(4, actions) for actions in range(1, 8)]):
        recipes = [make_recipe(TD3BCConfig(), widened(drift, *shape), drift_model, None) for shape in shapes]
        settings = [recipe.learners[-1].settings for recipe in recipes]
        values = np.array([[each["updates"], max(each["hidden"]), each["learning_rate"]] for each in settings])
        assert np.abs(np.diff(np.log(values), axis=0)).max() < np.log(1.35)
        assert values[-1, 0] > 1.5 * values[0, 0]


def test_a_time_step_is_only_a_unit(drift):
    timed = dataclasses.replace(drift, metadata=msgspec.structs.replace(drift.metadata, step_seconds=0.05))
    plain, policy = (mbrl.train_offline(data, updates=100) for data in (drift, timed))
    assert policy.recipe == plain.recipe
    assert policy.metrics["candidates"] == plain.metrics["candidates"]
    assert policy.info.step_seconds == 0.05


def test_the_recipe_is_printed_and_stored(drift, drift_model, tmp_path, caplog):
    with caplog.at_level("INFO", "mbrl"):
        policy = mbrl.train_offline(drift, tmp_path / "policy", dynamics=drift_model, updates=20)
    stored = json.loads((tmp_path / "policy/recipe.json").read_text())
    assert stored == policy.recipe == mbrl.load_policy(tmp_path / "policy").recipe
    assert list(stored["learners"]) == ["bc", "td3bc"]
    assert stored["learners"]["td3bc"]["reasons"]["learning_rate"] in caplog.text
