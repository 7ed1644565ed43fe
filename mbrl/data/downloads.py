"""Datasets given by name: `d4rl:NAME` and `minari:ID`."""

import base64
import contextlib
import http.client
import logging
import os
import sys
import urllib.request
from pathlib import Path
from urllib.parse import unquote_to_bytes

import h5py

from mbrl.runs.credentials import redact
from mbrl.runs.files import replace_file
from mbrl.runs.progress import progress_bar
from mbrl_datasets.d4rl_catalogue import HOME, Entry
from mbrl_datasets.errors import MbrlError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


def d4rl_file(entry: Entry) -> Path:
    """The file in D4RL's own cache folder, downloaded first if it is not there."""
    folder = Path(os.environ.get("D4RL_DATASET_DIR") or Path.home() / ".d4rl" / "datasets")
    path = folder / f"{entry.stem.rpartition('/')[2]}.hdf5"
    if not path.exists():
        url = f"{os.environ.get('MBRL_D4RL_URL', HOME).rstrip('/')}/{entry.stem}.hdf5"
        logger.info("Downloading %s to %s.", redact(url), path)
        replace_file(path, lambda temporary: _download(url, temporary, path))
    return path


def _download(url: str, temporary: Path, final: Path) -> None:
    try:
        with urllib.request.urlopen(_request(url), timeout=TIMEOUT_SECONDS) as response, temporary.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with progress_bar("Downloading", size or None) as advance:
                while block := response.read(1 << 20):
                    advance(file.write(block))
            if file.tell() < size:
                raise OSError(f"it stopped after {file.tell():,} of {size:,} bytes")
        # Opening checks the length too, and keeps a portal's login page out of the cache.
        h5py.File(temporary, locking=False).close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise MbrlError(
            f"Cannot download {final.name}: {redact(str(error), url)}. Try again, set MBRL_D4RL_URL to a mirror, "
            f"or put the file at {final}."
        ) from None  # a traceback could quote the password


def _request(url: str) -> urllib.request.Request:
    """A user and password in the address go as basic authentication, to that server alone."""
    scheme, _, rest = url.partition("://")
    user, _, place = rest.rpartition("@")
    request = urllib.request.Request(f"{scheme}://{place}")
    if user:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote_to_bytes(user)).decode()}")
    return request


def minari_folder(dataset_id: str) -> Path:
    """The dataset's folder among Minari's local datasets, downloaded first if it is not there."""
    import minari
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage.datasets_root_dir import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError) as error:
        raise MbrlError(f"'{dataset_id}' is not a Minari id. They look like minari:D4RL/door/human-v2.") from error
    folder = get_dataset_path(dataset_id)
    if not (folder / "data").is_dir():
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            with contextlib.redirect_stdout(sys.stderr):
                minari.download_dataset(dataset_id)
        except Exception as error:
            raise MbrlError(
                f"minari:{dataset_id} is not in {folder}, and Minari could not download it: "
                f"{' '.join(str(error).split())[:300]} Check the id with `minari list remote`."
            ) from error
    return folder
