"""Writing files so that a reader sees the old content or the new, never a part."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from mbrl.config.settings import as_plain
from mbrl_datasets.errors import MbrlError

Writer = Callable[[Path], object]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise MbrlError(
            f"Cannot write {path}: {cause}. Check the path, its permissions and the free space, then run again."
        ) from error


def replace_file(path: Path, write: Writer) -> None:
    """Call `write` on a temporary name beside `path`, then rename it."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def replace_bytes(path: Path, content: bytes) -> None:
    replace_file(path, lambda temporary: temporary.write_bytes(content))


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(path: Path) -> dict[str, Path]:
    """Every file under a folder, by relative name. A file holds only itself, named ''."""
    if not path.is_dir():
        return {"": path}
    return {file.relative_to(path).as_posix(): file for file in sorted(path.rglob("*")) if not file.is_dir()}


def hashes_in(path: Path) -> dict[str, str]:
    return {name: file_hash(file) for name, file in files_in(path).items()}


def to_json(value: Any) -> bytes:
    """Compact JSON. NumPy values and paths are accepted, and NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=as_plain)


def pretty_json(value: Any) -> bytes:
    return msgspec.json.format(to_json(value)) + b"\n"


def plain(value: Any) -> Any:
    """The value as it reads back from JSON."""
    return msgspec.json.decode(to_json(value))


def slug(name: str) -> str:
    """A name that suits a file and an MLflow curve: "td3bc alpha=2.5" becomes "td3bc-alpha-2.5"."""
    return re.sub(r"[^\w.]+", "-", name).strip("-.")[:100] or "_"


def read_files(folder: Path) -> dict[str, bytes]:
    return {name: file.read_bytes() for name, file in files_in(folder).items()}
