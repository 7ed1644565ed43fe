"""Tables as historians, simulators and robots export them."""

import json
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

import mbrl
from mbrl_datasets.errors import ColumnsNeeded
from mbrl_datasets.logs import files

ROWS = 120
NAMES = {"time": "time", "observation": "level", "action": "pump"}
STAMPS = pd.date_range("2024-03-04 22:30", periods=ROWS, freq="min")


@pytest.fixture
def log():
    random = np.random.default_rng(0)
    pump = random.integers(10, 90, ROWS // 10).repeat(10).astype(float)
    return pd.DataFrame({"time": STAMPS, "level": (20 + random.normal(size=ROWS).cumsum()).round(2), "pump": pump})


@pytest.fixture
def read(tmp_path):
    def read(frame, sep=",", **settings):
        frame.to_csv(tmp_path / "log.csv", index=False, sep=sep)
        return mbrl.import_dataset(tmp_path / "log.csv", **NAMES | settings)

    return read


def assert_whole(dataset, log, step=60):
    assert dataset.observations[:, 0] == pytest.approx(log.level.to_numpy())
    assert dataset.actions[:, 0] == pytest.approx(log.pump.to_numpy())
    assert (len(dataset.episode_stops), dataset.metadata.step_seconds) == (1, pytest.approx(step, rel=1e-3))


def suggested(path):
    with pytest.raises(ColumnsNeeded) as listing:
        mbrl.import_dataset(path)
    return shlex.split(listing.value.metrics["suggested_command"])


SPRING = pd.date_range("2024-03-30 20:00", periods=ROWS, freq="15min", tz="Europe/Berlin")
HOURS = pd.date_range("2001-02-27 00:00", periods=ROWS, freq="h")


@pytest.mark.parametrize(
    ("name", "stamps", "step"),
    [
        ("timeMs", 500 + 10 * np.arange(ROWS), 0.01),
        ("TimeUS", 8_200_000 + 10_000 * np.arange(ROWS), 0.01),
        ("time_usec", 10_000 * np.arange(ROWS), 0.01),
        ("time_ns", 10**7 * np.arange(ROWS), 0.01),
        ("timestamp", 8_200_000 + 4000 * np.arange(ROWS), 0.004),
        ("time", STAMPS.strftime("%Y%m%d%H%M"), 60),
        ("time", (45355.5 + np.arange(ROWS) / 1440).round(5), 60),
        ("Date", 45355 + np.arange(ROWS) / 4, 21_600),
        ("time", pd.date_range("2024-01-01 00:59", periods=ROWS, freq="s").strftime("%M:%S"), 1),
        ("time", STAMPS.strftime("%H:%M"), 60),
        ("time", SPRING.strftime("%d.%m.%Y %H:%M %Z"), 900),
        ("time", STAMPS.strftime("%d-%b-%y %I:%M:%S %p CST"), 60),
        ("time", [f" {hour:%m/%d}  {hour.hour + 1:02}:00:00" for hour in HOURS], 3600),
    ],
)
def test_a_clock_is_read_in_its_own_unit(log, read, name, stamps, step):
    assert_whole(read(log.assign(time=stamps).rename(columns={"time": name}), time=name), log, step)


@pytest.mark.parametrize(
    "stamps",
    [10_000 * np.arange(ROWS), 45355 + np.arange(ROWS) / 4, [f"{row // 60}:{row % 60:02}" for row in range(ROWS)]],
)
def test_a_clock_that_fits_two_units_needs_its_step(log, read, stamps):
    with pytest.raises(mbrl.MbrlError, match="--step-seconds"):
        read(log.assign(time=stamps))
    assert_whole(read(log.assign(time=stamps), step_seconds=1), log, 1)


def test_a_time_of_day_takes_the_date_beside_it(log, read, tmp_path):
    stamps = STAMPS + pd.to_timedelta(2 * (np.arange(ROWS) >= 30), "D")
    log = log.assign(time=stamps.time)
    log.insert(0, "day", stamps.date)
    assert read(log).episode_stops.tolist() == [30, ROWS]
    assert "day+time" in suggested(tmp_path / "log.csv")


def test_no_step_spans_the_hour_that_repeats(log, read):
    local = pd.date_range("2023-10-29", periods=ROWS, freq="h", tz="Europe/Berlin").tz_localize(None)
    assert read(log.assign(time=local)).episode_stops.tolist() == [3, ROWS]


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("Quality", "Good", "Bad"), ("level.quality", 192, 0), ("status", "G", "U")]
)
def test_a_reading_of_bad_quality_is_left_out(log, read, name, good, bad):
    log.insert(2, name, [bad if 30 <= row < 34 else good for row in range(ROWS)])
    assert read(log).episode_lengths.tolist() == [30, ROWS - 34]


def test_a_command_that_is_logged_on_change_is_held(log, read):
    assert_whole(read(log.assign(pump=log.pump.where(log.pump.diff() != 0))), log)


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_a_long_table_of_tags_is_widened(log, read, sep, tmp_path):
    long = log.assign(pump=log.pump.where(log.pump.diff() != 0), other=1.5).melt("time", var_name="Tag").dropna()
    assert_whole(read(long.assign(unit="x"), sep, observation="LEVEL"), log)
    assert suggested(tmp_path / "log.csv")[3:9] == ["--observation", "level", "--time", "time", "--action", "pump"]


def test_a_command_between_two_readings_counts_for_its_share_of_the_step(log, read):
    pump = pd.DataFrame({"time": [STAMPS[0], STAMPS[10] + pd.Timedelta("15s")], "tag": "pump", "value": [0, 40]})
    dataset = read(pd.concat([log[["time", "level"]].melt("time", var_name="tag"), pump]))
    assert dataset.observations[:, 0] == pytest.approx(log.level.to_numpy())
    assert dataset.actions[9:12, 0].tolist() == [0, 30, 40]


def test_one_file_for_each_point_is_joined_on_time(log, tmp_path):
    for name in ("level", "pump"):
        log[["time", name]].set_axis(["time", "Value"], axis=1).to_csv(tmp_path / f"{name}.csv", index=False)
    assert_whole(mbrl.import_dataset(tmp_path, **NAMES), log)
    with pytest.raises(mbrl.MbrlError, match="no column 'valve'"):
        mbrl.import_dataset(tmp_path, **NAMES | {"action": "valve"})


def test_several_header_rows(log, tmp_path):
    head = "time,level,pump\n,LI-1,P-1\n,TANK LEVEL,FEED PUMP\n,CM,PCT\n"
    (tmp_path / "log.csv").write_text(head + log.to_csv(index=False, header=False))
    assert_whole(mbrl.import_dataset(tmp_path / "log.csv", **NAMES), log)


def test_fault_codes_are_missing_and_other_wild_values_are_named(log, read):
    log.loc[20, "pump"], log.loc[50, "level"] = 65535, 4321
    dataset = read(log)
    assert (dataset.episode_stops[0], dataset.spaces.action_high[0] < 90) == (20, True)
    assert "'level' lies far beyond its other values on line 52." in dataset.metadata.notes


def test_a_column_called_pi_is_that_column(log, read):
    dataset = read(log.assign(pi=21.3), setpoint="pi", reward="-abs(level - pi)")
    for each in (dataset, mbrl.relabel_dataset(dataset, reward="-abs(level - pi)")):
        assert each.rewards == pytest.approx(-abs(log.level.to_numpy() - 21.3), abs=1e-4)
    assert not any("float32" in note for note in dataset.metadata.notes)


def test_an_offset_that_float32_would_round_away_is_refused(log, read):
    with pytest.raises(mbrl.MbrlError, match="Subtract its offset"):
        read(log.assign(level=log.level + 1e8))
    arrays = {"obs": log[["level"]].to_numpy() + 1e8, "actions": log.pump.to_numpy()}
    with pytest.raises(mbrl.MbrlError, match="Subtract its offset"):
        mbrl.import_dataset(arrays)
    assert any("offset" in note for note in mbrl.inspect_dataset(arrays).dataset.metadata.notes)


def test_tables_of_transitions_end_where_they_say(read, tmp_path):
    data = mbrl.collect("Pendulum-v1", steps=60, env_args={"max_episode_steps": 20})
    cells = {"obs": list(data.observations), "action": data.actions[:, 0], "done": data.timeouts}
    names = {"time": None, "observation": "obs", "action": "action"}
    for frame, settings in [
        (pd.DataFrame(cells), {"time_limit": 20}),
        (pd.DataFrame(cells), {"keys": {"dones": "done"}}),
        (pd.DataFrame(cells | {"next_obs": list(data.next_observations)}), {}),
    ]:
        dataset = read(frame, **names, **settings)
        assert (dataset.episode_stops.tolist(), dataset.terminals.any()) == ([20, 40, 60], False)
        assert dataset.observations == pytest.approx(data.observations, abs=1e-6)
    words = suggested(tmp_path / "log.csv")
    assert "dones=done" in words
    assert not any("next" in word for word in words[3:])


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_vectors(log, tmp_path, version):
    variables, path = (
        {"t": 60.0 * np.arange(ROWS), "u": log.pump.to_numpy(), "y": log.level.to_numpy()},
        tmp_path / "a.mat",
    )
    if version == "5":
        scipy.io.savemat(path, variables | {"Ts": 60, "note": "step test"})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            file.update({name: values[None] for name, values in variables.items()})
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_whole(mbrl.import_dataset(path), log)
    assert mbrl.import_dataset(path, observation="u", action="y").spaces.action_names == ("y",)


def test_a_lerobot_folder_keeps_its_waiting_arm(tmp_path):
    for folder in ("meta/episodes", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1", "fps": 20}))
    pd.DataFrame({"length": [100]}).to_parquet(tmp_path / "meta/episodes/file.parquet")
    state = np.random.default_rng(0).normal(size=(100, 2)).cumsum(0)
    state[:40] = state[40]
    for episode in range(3):
        frames = {"observation.state": list(state), "action": list(state[::-1]), "frame_index": range(100)}
        pd.DataFrame(frames).assign(episode_index=episode).to_parquet(
            tmp_path / f"data/chunk-000/episode_{episode}.parquet"
        )
    dataset = mbrl.import_dataset(tmp_path)
    assert (dataset.episode_lengths.tolist(), dataset.metadata.step_seconds) == ([100] * 3, 0.05)
    assert dataset.observations[:100] == pytest.approx(state)


@pytest.mark.parametrize(
    "save",
    [
        lambda log: log.to_csv(index=False),
        lambda log: "Tank 4\n\n" + log.to_csv(index=False, sep=";", date_format="%d.%m.%Y %H:%M") + "\n\n",
        lambda log: log.astype({"level": object}).replace({"level": {log.level[7]: "Bad"}}).to_csv(index=False),
        lambda log: log.assign(pump=log.pump.where(log.pump.diff() != 0)).to_csv(index=False) + "Total,1,2\n",
    ],
)
def test_a_large_file_is_read_as_a_small_one_is(log, tmp_path, monkeypatch, save):
    (tmp_path / "log.csv").write_text(save(log))
    small = mbrl.import_dataset(tmp_path / "log.csv", **NAMES)
    monkeypatch.setattr(files, "LARGE_FILE", 0)
    monkeypatch.delattr(files.pd, "read_csv")
    large = mbrl.import_dataset(tmp_path / "log.csv", **NAMES)
    assert (large.content_hash, large.metadata.notes) == (small.content_hash, small.metadata.notes)
