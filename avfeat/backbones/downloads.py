"""The only network requests that avfeat makes for a backbone.

Both libraries write under a temporary name, so neither a kill nor a second run leaves half of a file.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avfeat import __version__
from avfeat.errors import AvfeatError, UsageError

_CONFIGURATION_FILES = ["*.json", "*.txt", "*.model", "README.md"]  # settings, preprocessing, tokenizer and licence
# Users of mirrors set timeouts of years, and the hub's HTTP library fails on any over 24 days.
_LONGEST_TIMEOUT_SECONDS = 1_000_000


class DownloadError(Exception):
    """Holds the reason, in one line."""


def prepare_hub() -> None:
    """Call this before any use of the hub's client, which otherwise reports the torch version and the calling tool."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_XET_TELEMETRY_ENABLED="0")
    settings: dict[str, int] = {"HF_HUB_DISABLE_TELEMETRY": True}
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if (seconds := os.environ.get(name, "")).isdecimal():
            settings[name] = min(int(seconds), _LONGEST_TIMEOUT_SECONDS)
            os.environ[name] = str(settings[name])
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants).update(settings)


def download_url(url: str, path: Path, sha256: str) -> None:
    """`sha256` is checked here if it is whole."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    # Zenodo refuses clients that send only their HTTP library's name.
    downloader = pooch.HTTPDownloader(progressbar=True, headers={"User-Agent": f"avfeat/{__version__}"})
    with _one_line_errors():
        pooch.retrieve(url, sha256 if len(sha256) == 64 else None, path.name, path.parent, downloader=downloader)


def download_hub_file(repository: str, file: str, folder: Path) -> None:
    prepare_hub()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with _one_line_errors():
        try:
            hf_hub_download(repository, file, local_dir=folder)
        except RemoteEntryNotFoundError as error:
            reason = f"{repository} has no {file}"
            if file.endswith(".safetensors"):
                reason += ", and avfeat downloads neither pickled checkpoints nor those split into parts"
            raise DownloadError(reason) from error


def checked_repository(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UsageError(f"{name!r} is not a Hugging Face model's name. Write OWNER/NAME.")
    return name


def fetch_configuration(repository: str, main_file: str, folder: Path) -> None:
    """Put a hub model's small files in `folder`, unless `main_file` shows that they are there. No code is fetched."""
    if (folder / main_file).exists():
        return
    checked_repository(repository)
    prepare_hub()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):
        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__(*args, **kwargs | {"disable": True})

    try:
        with _one_line_errors():
            snapshot_download(
                repository,
                local_dir=folder,
                allow_patterns=_CONFIGURATION_FILES,
                ignore_patterns=["*/*", main_file],
                tqdm_class=Silent,
            )
        download_hub_file(repository, main_file, folder)  # last, so that an interrupted fetch is tried again
    except DownloadError as error:
        raise AvfeatError(
            f"Could not fetch {repository} from Hugging Face ({error}). Check its name, or copy its files to {folder}."
        ) from error


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each library has its own family of errors.
        raise DownloadError(str(error).strip().partition("\n")[0]) from error
