"""`init`: this repository's own pipeline, pointed at the user's data or environment."""

import io
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from mbrl.config.data import IMPORT
from mbrl.config.settings import ConfigSource
from mbrl.data.sources import whole_source
from mbrl.runs.files import hashes_in, plain, replace_bytes, writing
from mbrl_datasets.errors import MbrlError

logger = logging.getLogger(__name__)

TEMPLATES = Path(__file__).parent
_IGNORED = {
    ".gitignore": ["/outputs/", "/mlflow.db*", "/mlruns/", "/dvc_plots/", "__pycache__/"],
    ".dvcignore": ["/mlruns/", "*.partial/"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


@dataclass(frozen=True)
class Project:
    path: Path
    stages: list[str]

    @property
    def metrics(self) -> dict[str, Any]:
        return {"path": str(self.path), "stages": self.stages}

    def summary(self) -> str:
        return (
            f"{self.path} is a DVC project with the stages {', '.join(self.stages)}.\nIts settings are in params.yaml."
        )


def init(
    folder: str | Path,
    dataset: str | Path | Sequence[str | Path] = (),
    *,
    online: bool | None = None,
    config: ConfigSource = None,
    **settings: Any,
) -> Project:
    """Write a DVC project. `settings` are those of `import`; without `dataset`, data is collected from `env`.

    A dataset is tracked with DVC, after being copied into the project if it lies outside. `online` adds the stages
    that train in `env`, which a project with no dataset has by default.
    """
    folder = Path(folder)
    sources = [str(source) for source in ([dataset] if isinstance(dataset, str | Path) else dataset)]
    defaults = IMPORT.resolve().as_dict()
    given = {key: value for key, value in plain(IMPORT.resolve(config, **settings)).items() if value != defaults[key]}
    yaml = YAML()
    yaml.width, yaml.sequence_indent, yaml.sequence_dash_offset = 120, 4, 2
    yaml.representer.add_representer(
        type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    documents = {name: yaml.load(TEMPLATES / name) for name in ("dvc.yaml", "params.yaml")}
    stages, params = documents["dvc.yaml"]["stages"], documents["params.yaml"]

    data: dict[str, Path] = {}  # where each file is now, by its name in the project
    if sources:
        _import_instead(stages, [_in_project(source, folder, data) for source in sources], list(data), "env" in given)
        params["import"].update(given)
        del params["import"]["env"]
        del params["collect"]
    elif unused := sorted(given.keys() - {"env", "env_args"}):
        raise MbrlError(f"{unused[0]} says how to read a file, so it needs --dataset.")
    else:
        params["collect"]["env_args"] = given.get("env_args")
        del params["import"]
    if sources and "env" not in given:
        if online:
            raise MbrlError("--online trains in an environment. Name one with --env.")
        _without_environment(stages, params)
    else:
        params["env"] = given.get("env", params["env"])
        params["train-online"]["env_args"] = plain(given.get("env_args"))
    if online is False or (online is None and sources):
        del stages["train-online"], stages["evaluate-online"], params["train-online"]

    files = {".dvc/series.json": (TEMPLATES / "series.json").read_bytes()}
    for name, document in documents.items():
        yaml.dump(document, text := io.BytesIO())
        files[name] = text.getvalue()
    with writing(folder):
        _write(folder, files, data)
    _track(folder, list(data))
    return Project(folder, list(stages))


def _in_project(source: str, folder: Path, data: dict[str, Path]) -> str:
    """The source's name in the project. A file is also entered in `data`."""
    if not Path(source).exists():
        if not source.startswith(("d4rl:", "minari:")):
            raise MbrlError(f"{source} does not exist. Check the path given to --dataset.")
        return source
    path, root = whole_source(Path(source).resolve()), folder.resolve()
    if root.is_relative_to(path) or path.is_relative_to(root / "outputs"):
        raise MbrlError(f"{source} overlaps the project's outputs, which DVC deletes. Choose another folder.")
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else f"data/{path.name}"
    is_taken = (root / name).exists() and root / name != path and hashes_in(root / name) != hashes_in(path)
    if data.setdefault(name, path) != path or is_taken:
        raise MbrlError(f"{folder / name} would hold two different files. Rename {source}.")
    return name


def _import_instead(stages: Any, sources: list[str], tracked: list[str], has_env: bool) -> None:
    files = [name.replace("${", "\\${") for name in tracked]
    names = [("./" if name.startswith("-") else "") + name.replace("${", "\\${") for name in sources]
    stage = stages.pop("collect")
    start = "collect" if has_env else "collect --env ${env}"
    stage["cmd"] = stage["cmd"].replace(start, f"import {shlex.join(names)}", 1)
    stage["params"][-1] = "import"
    stage.insert(1, "deps", files)
    stages.insert(0, "import", stage)


def _without_environment(stages: Any, params: Any) -> None:
    """The model scores the policy."""
    del params["env"]
    stage = stages["evaluate-offline"]
    stage["cmd"] = stage["cmd"].replace("--env ${env}", "--dynamics outputs/model")
    stage["deps"].append("outputs/model")


def _write(folder: Path, files: dict[str, bytes], data: dict[str, Path]) -> None:
    for name, content in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise MbrlError(
                f"{folder / name} already exists, and is never replaced. Remove it, or name another folder."
            )
    for name, path in data.items():
        if not (folder / name).exists():
            _copy(path, folder / name)
    for name, content in files.items():
        replace_bytes(folder / name, content)
    for name, patterns in _IGNORED.items():
        present = (folder / name).read_bytes() if (folder / name).exists() else b""
        if missing := [pattern.encode() for pattern in patterns if pattern.encode() not in present.splitlines()]:
            replace_bytes(folder / name, b"\n".join([*present.splitlines(), *missing, b""]))
    has_git = any((parent / ".git").exists() for parent in [folder, *folder.resolve().parents])
    if not has_git and shutil.which("git"):
        has_git = subprocess.run(["git", "init", "--quiet"], cwd=folder, capture_output=True).returncode == 0
    if not (folder / ".dvc/config").exists():
        replace_bytes(folder / ".dvc/config", (_DVC_CONFIG + ("" if has_git else "    no_scm = true\n")).encode())


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy := Path(temporary, "copy"))
        copy.rename(target)


def _track(folder: Path, names: list[str]) -> None:
    """The project runs without this, so a failure is only reported."""
    if not names:
        return
    command = ["dvc", "add", "--", *names]
    quiet = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run([sys.executable, "-m", *command], cwd=folder, env=quiet, capture_output=True, text=True)
    if done.returncode:
        cause = " ".join(done.stderr.split())[:300]
        logger.warning("DVC does not track the data yet: %s. Run this in %s: %s", cause, folder, shlex.join(command))
