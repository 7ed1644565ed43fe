"""The page that adds an algorithm, run as a reader would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

from helpers import MBRL, ROOT, refusal, run, run_json
from mbrl.runs.files import hashes_in

PAGE = (ROOT / "docs/tutorials/own-algorithm.md").read_text(encoding="utf-8")
ALGORITHM, COMMANDS, SCRIPT = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
QUICK = ("train-offline", "random.h5", "--algo", "crr:CRR", "--updates", "100", "--set", "select=false")
QUICK += ("--set", "margins=[0]")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "crr.py").write_text(ALGORITHM)
    path = f"{Path(MBRL).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", COMMANDS], cwd=folder, env=os.environ | {"PATH": path}, check=True)
    return folder


def test_the_page_trains_selects_exports_and_loads(folder):
    metrics = json.loads((folder / "policy/metrics.json").read_text())
    returns = {row["name"]: row["real_return"] for row in metrics["candidates"]}
    assert len(ALGORITHM.splitlines()) <= 40
    assert metrics["chosen"].startswith("crr")
    assert returns[metrics["chosen"]] > returns["cloning"] + 400

    printed = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, check=True, capture_output=True, text=True)
    exported = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, {"observation": [[1.0, 0.0, 0.0]]})[0]
    assert float(printed.stdout.partition("]")[0][1:]) == pytest.approx(exported.item(), abs=1e-4)
    assert "algo='crr:CRR'" in printed.stdout


def test_a_killed_run_resumes_to_the_same_bytes_and_an_edit_is_another_job(folder):
    killer = ROOT / "tests/runs/killed_command.py"
    assert subprocess.run([sys.executable, killer, "2", *QUICK, "--out", "resumed"], cwd=folder).returncode < 0
    assert "Resuming" in run(*QUICK, "--out", "resumed", cwd=folder).stderr
    run_json(*QUICK, "--out", "unbroken", cwd=folder)
    assert hashes_in(folder / "resumed") == hashes_in(folder / "unbroken")

    (folder / "crr.py").write_text(ALGORITHM.replace(".amin(0)", ".mean(0)"))
    assert "--force" in refusal(*QUICK, "--out", "unbroken", cwd=folder)
    (folder / "crr.py").write_text(ALGORITHM.replace("batch.reward", "batch.prize"))
    assert re.search(r"line \d+ of crr.py, with AttributeError", refusal(*QUICK, "--out", "broken", cwd=folder))
    assert not (folder / "broken").exists()
    (folder / "crr.py").write_text(ALGORITHM)
