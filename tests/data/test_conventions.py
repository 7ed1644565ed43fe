"""Arrays whose writers follow other conventions than ours."""

import json

import gymnasium
import h5py
import numpy as np
import pytest

import mbrl


def test_constant_columns_do_not_upset_the_search_for_resets(simulate):
    arrays = simulate([50] * 6)
    del arrays["next_observations"]
    arrays["observations"][:, 1], arrays["actions"][:, 1] = 35.7, 0.3
    assert mbrl.inspect_dataset(arrays, time_limit=50).dataset.episode_lengths.tolist() == [50] * 6


@pytest.mark.parametrize("flags", ["dreamer", "exorl", "asked"])
def test_an_action_stored_with_its_outcome_moves_up_a_row(simulate, flags):
    true, rows = simulate([30]), np.arange(31)
    arrays = {
        "observation": np.vstack([true["observations"], true["next_observations"][-1:]]),
        "action": np.vstack([[0, 0], true["actions"]]),
        "reward": np.append(0, true["rewards"]),
    }
    arrays |= {
        "dreamer": {"is_first": rows == 0, "is_last": rows == 30, "is_terminal": rows == 30},
        "exorl": {"discount": 1.0 * (rows < 30)},
        "asked": {"terminals": rows == 30},
    }[flags]
    dataset = mbrl.import_dataset(arrays, action_timing="before" if flags == "asked" else None)
    for name, values in true.items():
        np.testing.assert_allclose(getattr(dataset, name), values, err_msg=name)


def test_an_index_of_episode_bounds_and_a_context_array(simulate):
    arrays = simulate([20, 30, 25])
    del arrays["terminals"]
    dataset = mbrl.import_dataset(arrays | {"index": [20, 50, 75], "door": np.arange(75.0)}, context="door")
    assert dataset.episode_stops.tolist() == [20, 50, 75]
    assert dataset.spaces.observation_roles == ("state", "state", "state", "context")
    assert dataset.next_observations[18:21, 3].tolist() == [19, 19, 21]


def test_resets_that_time_outs_miss_are_unpaired(simulate):
    arrays = simulate([201] * 10)
    del arrays["next_observations"]
    arrays["observations"] += 20 * (np.arange(2010)[:, None] // 201 % 2)
    arrays |= {"terminals": np.zeros(2010, bool), "timeouts": np.arange(1, 2011) % 200 == 0}
    assert not mbrl.import_dataset(arrays).has_next[200::201].any()


def test_a_stay_at_the_goal_is_one_arrival(simulate, tmp_path):
    arrays, age = simulate([100] * 5), np.arange(500) % 100
    del arrays["next_observations"]
    arrays |= {"terminals": age >= 70, "timeouts": age == 99, "rewards": 1.0 * (age >= 70)}
    mbrl.import_dataset(arrays, tmp_path / "maze.h5")
    dataset = mbrl.load_dataset(tmp_path / "maze.h5")
    assert dataset.episode_returns.tolist() == [30] * 5
    assert dataset.terminals[(age >= 70) & (age < 99)].all()


def test_one_wild_reward_is_named(simulate):
    arrays = simulate([500] * 4)
    arrays["rewards"][777] = -9999
    inspection = mbrl.inspect_dataset(arrays)
    assert [finding.rows for finding in inspection.findings if finding.kind == "outlier"] == [[777]]
    assert any("row 777" in note for note in inspection.dataset.metadata.notes)


def test_tianshou_s_unit_actions_are_questioned_and_rescaled(simulate, write_hdf5):
    arrays = simulate([40])
    fields = {"obs": arrays["observations"], "act": arrays["actions"][:, :1], "rew": arrays["rewards"]}
    path = write_hdf5(
        {f"_meta/{name}": value for name, value in fields.items()}, attributes={"/": {"_size": 40, "_index": 0}}
    )
    with pytest.raises(mbrl.MbrlError, match="--action-scale"):
        mbrl.import_dataset(path, env="Pendulum-v1")
    for scale, factor in {"unit": 2, "real": 1}.items():
        assert mbrl.import_dataset(path, env="Pendulum-v1", action_scale=scale).actions == pytest.approx(
            factor * fields["act"]
        )


def test_minari_s_time_limit_is_kept_and_its_wrappers_are_named(tmp_path):
    data = mbrl.collect("gymnasium:Pendulum-v1", steps=100, env_args={"max_episode_steps": 50, "g": 5})
    mbrl.export_dataset(data, tmp_path / "set", format="minari")
    found = mbrl.import_dataset(tmp_path / "set", env="gymnasium:Pendulum-v1").metadata
    assert found.env_args == {"max_episode_steps": 50, "g": 5}

    file = tmp_path / "set/data/metadata.json"
    wrapped = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1.0, 1.0)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"env_spec": wrapped.spec.to_json()}))
    found = mbrl.load_dataset(tmp_path / "set").metadata
    assert found.env_id is None
    assert "RescaleAction" in " ".join(found.notes)


def test_an_open_file_an_unused_link_and_a_missing_filter(simulate, write_hdf5):
    path = write_hdf5(simulate([20]) | {"infos/video": h5py.ExternalLink("absent.h5", "/frames")})
    with h5py.File(path):
        assert len(mbrl.load_dataset(path)) == 20
    with h5py.File(path, "r+") as file:
        del file["rewards"]
        packed = file.create_dataset("rewards", (20,), "f4", chunks=(20,), compression=399, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0,), b"packed")
    with pytest.raises(mbrl.MbrlError, match=r"filter 399.*hdf5plugin"):
        mbrl.load_dataset(path)


def test_python_users_see_the_notes(simulate, caplog):
    mbrl.import_dataset(simulate([20]))
    assert "logged range" in caplog.text


def test_one_step_episodes_need_only_their_reward_predicted():
    random = np.random.default_rng(0)
    seen, action = random.normal(size=(1000, 2)), random.uniform(-1, 1, 1000)
    arrays = {"obs": seen, "next_obs": seen, "actions": action, "rewards": -((action - np.tanh(seen[:, 0])) ** 2)}
    policy = mbrl.train_offline(arrays | {"dones": np.ones(1000, bool)})
    assert np.square(policy.act(seen)[:, 0] - np.tanh(seen[:, 0])).mean() < 0.03
