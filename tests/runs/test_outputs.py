import ctypes
import errno
import json
import logging
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from logs import drift_log
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.files import hashes_in
from mbrl.runs.folder import read_folder, write_folder
from mbrl.runs.job import Destination, Input, save_output, start_job
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.storage import write_dataset


def make(out="out", size=1, data="abc", source=None, workers=None, write=None, **destination):
    """Run a small job, and say whether it had to work."""

    def write_result(path):
        if destination.get("is_file"):
            write_dataset(drift_log(episodes=size), path)
        else:
            write_folder(path, "model", {"size": size}, {"values": np.arange(size)})

    settings, inputs = {"size": size, "workers": workers}, {"dataset": Input(data, source)}
    with start_job("make", settings, Destination(out, **destination), inputs) as job:
        if not job.done:
            job.plot("curve", Figure([Panel(lines=[Line("loss", [0, 1], [2.0, np.nan])])]))
            job.finish(write or write_result, {"size": size}, {"seconds": np.random.random()})
        return not job.done


def listing():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("is_file", [False, True])
def test_a_matching_job_is_not_repeated_and_a_different_one_needs_force(is_file, caplog):
    caplog.set_level(logging.INFO)
    assert make(is_file=is_file)
    first = hashes_in(Path("out"))

    assert not make(is_file=is_file, workers=4)
    assert "already up to date" in caplog.text
    with pytest.raises(MbrlError, match=r"size was 1, now 2.*--force"):
        make(size=2, is_file=is_file)
    with pytest.raises(MbrlError, match="the dataset differs"):
        make(data="other", is_file=is_file)
    assert hashes_in(Path("out")) == first

    assert make(size=2, force=True, is_file=is_file)
    assert hashes_in(Path("out")) != first
    assert listing() == ["out"]


@pytest.mark.parametrize("is_file", [False, True])
def test_bytes_depend_on_neither_path_nor_workers_nor_timings(is_file):
    make("a", is_file=is_file)
    make("elsewhere/b", workers=3, is_file=is_file)
    assert hashes_in(Path("a")) == hashes_in(Path("elsewhere/b"))


def test_a_finished_job_writes_metrics_and_plots_again():
    make(metrics="first/metrics.json", plots="first/plots")
    assert not make(metrics="second/metrics.json", plots="second/plots")

    assert hashes_in(Path("first")) == hashes_in(Path("second"))
    assert json.loads(Path("second/metrics.json").read_text()) == {"size": 1}
    assert json.loads(Path("second/plots/curve.json").read_text()) == [
        {"series": "loss", "x": 0, "y": 2.0},
        {"series": "loss", "x": 1, "y": None},
    ]
    assert Path("second/plots/curve.png").read_bytes().startswith(b"\x89PNG")


def test_others_files_are_never_replaced():
    make()
    Path("out/notes.txt").write_text("mine")
    Path("thesis.h5").write_text("mine")
    Path("next.partial").mkdir()
    Path("next.partial/notes.txt").write_text("mine")
    before = hashes_in(Path())

    with pytest.raises(MbrlError, match=r"notes\.txt"):
        make(size=2, force=True)
    with pytest.raises(MbrlError, match="never replaced"):
        make("thesis.h5", force=True, is_file=True)
    with pytest.raises(MbrlError, match="did not write"):
        make("next")
    assert hashes_in(Path()) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "out/data.h5"}, "overlaps the input"),
        ({"out": "model/inner", "source": "model"}, "overlaps the input"),
        ({"source": "data.h5", "metrics": "data.h5"}, "overlaps the input"),
        ({"metrics": "out/m.json"}, "inside --out"),
        ({"out": "."}, "current folder"),
        ({"metrics": "/"}, "not a file"),
    ],
)
def test_harmful_paths_are_refused_before_any_work(arguments, message):
    with pytest.raises(MbrlError, match=message):
        make(force=True, **arguments)
    assert listing() == []


def test_a_changed_result_is_not_called_up_to_date():
    make()
    Path("out/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(MbrlError, match="has been edited"):
        make()
    with pytest.raises(MbrlError, match="Cannot read the model in out"):
        read_folder("out", "model")


def test_a_failed_job_leaves_nothing_and_spares_the_old_result():
    def fill_the_disk(path):
        (path / "half").write_text("half")
        raise OSError(errno.ENOSPC, "")

    make()
    before = hashes_in(Path())
    for out in ("out", "new/deep/out"):
        with pytest.raises(MbrlError, match="No space left on device"):
            make(out, size=2, force=True, write=fill_the_disk)
    assert hashes_in(Path()) == before
    assert listing() == ["out"]


def test_a_real_write_failure_is_named(counting_job):
    assert counting_job("out", "quick").wait() == 0
    limit = (resource.RLIMIT_FSIZE, (2**16, 2**16))
    process = counting_job("out", "large", "--force", preexec_fn=lambda: resource.setrlimit(*limit))

    assert process.wait() == 1
    assert "Cannot write out: File too large" in process.stderr.read()
    assert Path("out/count").read_text() == "5"


def test_a_read_only_folder_is_named_and_its_finished_result_is_recognised(counting_job):
    def obey_permissions():
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # root gives up CAP_DAC_OVERRIDE

    assert counting_job("results/done", "quick").wait() == 0
    Path("results").chmod(0o555)
    new, done = (
        counting_job(out, "quick", wait=False, preexec_fn=obey_permissions) for out in ("results/new", "results/done")
    )
    assert "Cannot write results/new: Permission denied" in new.communicate()[1]
    assert "already up to date" in done.communicate()[1]
    assert (new.returncode, done.returncode) == (1, 0)


def test_a_kill_between_the_two_renames_restores_the_old_result():
    make()
    Path("out.partial").mkdir()
    shutil.move("out", "out.partial/old")
    assert not make()
    assert listing() == ["out"]


def test_two_commands_cannot_share_an_output_and_a_lock_dies_with_its_process(counting_job):
    first = counting_job("out", "hang")
    second = counting_job("out", "quick", wait=False)
    assert second.wait() == 1
    assert "Another mbrl command is writing out" in second.stderr.read()

    first.kill()
    first.wait()
    assert counting_job("out", "quick").wait() == 0
    assert listing() == ["out", "reports"]


def test_a_file_without_a_record_is_compared_by_content():
    def save(text, **options):
        destination = Destination("page.html", is_file=True, recognise=lambda old: old.read_text() != "mine", **options)
        save_output(destination, lambda path: path.write_text(text))

    save("one")
    save("one")
    with pytest.raises(MbrlError, match="--force"):
        save("two")
    save("mine", force=True)
    with pytest.raises(MbrlError, match="never replaced"):
        save("three", force=True)
    assert Path("page.html").read_text() == "mine"


def test_folders_say_what_they_hold_and_newer_versions_are_refused():
    make(size=3)
    config, arrays, metrics = read_folder("out", "model")
    assert (config, arrays["values"].tolist(), metrics) == ({"size": 3}, [0, 1, 2], {"size": 3})
    with pytest.raises(MbrlError, match="holds a model"):
        read_folder("out", "policy")
    with pytest.raises(MbrlError, match="does not exist"):
        read_folder("missing", "policy")

    for name in ("config.json", "job.json"):
        file = Path("out", name)
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(MbrlError, match="format version 99"):
        read_folder("out", "model")
    with pytest.raises(MbrlError, match="format version 99"):
        make(force=True)
