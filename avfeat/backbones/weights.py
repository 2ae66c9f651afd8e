"""Finding a backbone's checkpoint: the file that the user names, or the publisher's, fetched once and checked."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from avfeat.cards import BackboneCard, built_in
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_path, cache_dir, key_of, sha256, write_bytes
from avfeat.observer import note

_downloaded: set[Path] = set()  # by this process


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    sha256: str
    just_downloaded: bool = field(default=False, compare=False)


def cached_path(card: BackboneCard) -> Path:
    if card.weights.path:
        return Path(card.weights.path)
    return cache_dir() / "weights" / card.name.replace(":", "--").replace("/", "--") / card.weights.file


def origin(card: BackboneCard) -> str:
    weights = card.weights
    hub = weights.hub and f"https://huggingface.co/{weights.hub}/resolve/main/{weights.file}"
    return weights.path or hub or weights.url or weights.by_hand


def find_checkpoint(card: BackboneCard, given: PathLike | None = None) -> Checkpoint:
    if given or card.weights.path:
        path = as_path(given or card.weights.path)
        if not path.is_file():
            raise AvfeatError(f"The {card.name} weights {path} are not a file.")
        return Checkpoint(path, _hash(path))
    path = cached_path(card)
    if not path.exists():
        if not (card.weights.hub or card.weights.url):
            raise AvfeatError(f"The {card.name} weights cannot be downloaded by a program. {_remedy(card)}")
        _download(card, path)
        _downloaded.add(path)
    checkpoint = Checkpoint(path, _hash(path), path in _downloaded)
    if not checkpoint.sha256.startswith(card.weights.sha256):
        raise AvfeatError(
            f"{path} is not the published {card.name} checkpoint: its SHA-256 is {checkpoint.sha256}, and should begin "
            f"{card.weights.sha256}. Delete it to download it again, or name it with --weights if it is your own."
        )
    return checkpoint


def no_hub_telemetry() -> None:
    """The hub's client otherwise reports the torch version and the calling tool with each request."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_XET_TELEMETRY_ENABLED="0")
    if constants := sys.modules.get("huggingface_hub.constants"):
        constants.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]


def _download(card: BackboneCard, path: Path) -> None:
    """Both libraries write under a temporary name, so a kill or a second run leaves no half of a file here."""
    note(f"Downloading the {card.name} weights to {path}")
    try:
        if card.weights.hub:
            no_hub_telemetry()
            from huggingface_hub import hf_hub_download

            hf_hub_download(card.weights.hub, card.weights.file, local_dir=path.parent)
        else:
            import pooch

            pooch.get_logger().setLevel("WARNING")
            known = card.weights.sha256 if len(card.weights.sha256) == 64 else None
            pooch.retrieve(card.weights.url, known, path.name, path.parent, progressbar=True)
    except Exception as error:  # Each library has its own family of errors.
        reason = str(error).strip().partition("\n")[0]
        raise AvfeatError(f"Could not download the {card.name} weights ({reason}). {_remedy(card)}") from error


def _remedy(card: BackboneCard) -> str:
    others = [other for other in built_in(BackboneCard).values() if other.name != card.name]
    ready = ", ".join(other.name for other in others if cached_path(other).exists())
    fetched = ", ".join(other.name for other in others if not other.weights.by_hand and not cached_path(other).exists())
    return (
        f"Get {card.weights.file} from {origin(card)} and put it at {cached_path(card)}, "
        f"or pass --weights {card.name}=PATH."
        + (ready and f" These features work now: {ready}.")
        + (fetched and f" These download by themselves: {fetched}.")
    )


def _hash(path: Path) -> str:
    """Remembered for as long as the file stays untouched: hashing it takes longer than a short job."""
    stat = path.stat()
    memo = cache_dir() / "hashes" / key_of(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    with suppress(OSError):
        return memo.read_text()
    try:
        digest = sha256(path)
    except OSError as error:
        raise AvfeatError(f"Cannot read the weights {path}: {error.strerror}.") from error
    with suppress(AvfeatError):
        write_bytes(memo, digest.encode())
    return digest
