"""Finding a backbone's checkpoint: the file that the user names, or the publisher's, fetched once and checked."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from avfeat.backbones.downloads import DownloadError, download_hub_file, download_url
from avfeat.cards import BackboneCard, built_in
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_path, cache_dir, key_of, sha256, write_bytes
from avfeat.observer import note
from avfeat.store.records import Spec


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    sha256: str


def weights_folder(feature: str) -> Path:
    """Where everything that is downloaded for a feature is kept."""
    return cache_dir() / "weights" / feature.replace(":", "--").replace("/", "--")


def cached_path(card: BackboneCard) -> Path:
    if card.weights.path:
        return Path(card.weights.path)
    return _folder(card) / card.weights.file


def origin(card: BackboneCard) -> str:
    """Where the checkpoint comes from, for the user to read."""
    weights = card.weights
    if weights.hub and not weights.path:
        return f"https://huggingface.co/{weights.hub}/resolve/main/{weights.file}"
    return weights.path or weights.url or weights.by_hand


def find_checkpoint(card: BackboneCard, given: PathLike | None = None) -> Checkpoint:
    """The file `given`, or else the card's own, which is downloaded if it is not here yet."""
    if given or card.weights.path:
        path = as_path(given or card.weights.path)
        if not path.is_file():
            raise AvfeatError(f"The {card.name} weights {path} are not a file.")
        return Checkpoint(path, _hash(path))
    path = cached_path(card)
    if not path.exists():
        _download(card, path)
    checkpoint = Checkpoint(path, _hash(path))
    if not checkpoint.sha256.startswith(card.weights.sha256):
        raise AvfeatError(
            f"{path} is not the published {card.name} checkpoint: its SHA-256 is {checkpoint.sha256}, and should begin "
            f"{card.weights.sha256}. Delete it to download it again, or name it with --weights if it is your own."
        )
    return checkpoint


def checkpoint_of(card: BackboneCard, spec: Spec | None, given: PathLike | None = None) -> Checkpoint:
    """Like `find_checkpoint`, but it must be the one that made the stored features of `spec`, if there are any."""
    checkpoint = find_checkpoint(card, given)
    if spec and not spec.imported and checkpoint.sha256 != spec.weights:
        raise AvfeatError(
            f"The stored {card.name} features were made with other weights than {checkpoint.path}. "
            f"Name those with --weights {card.name}=PATH."
        )
    return checkpoint


def _folder(card: BackboneCard) -> Path:
    return weights_folder(card.weights.folder or card.name)


def _download(card: BackboneCard, path: Path) -> None:
    weights = card.weights
    if not (weights.hub or weights.url):
        raise AvfeatError(f"The {card.name} weights cannot be downloaded by a program. {_remedy(card)}")
    note(f"Downloading the {card.name} weights to {path}")
    try:
        if weights.hub:
            download_hub_file(weights.hub, weights.file, _folder(card))
        else:
            download_url(weights.url, path, weights.sha256)
    except DownloadError as error:
        raise AvfeatError(f"Could not download the {card.name} weights ({error}). {_remedy(card)}") from error


def _remedy(card: BackboneCard) -> str:
    remedy = (
        f"Get {card.weights.file} from {origin(card)} and put it at {cached_path(card)}, "
        f"or pass --weights {card.name}=PATH."
    )
    others = [other for other in built_in(BackboneCard).values() if other.name != card.name and other.weights.file]
    ready = [other.name for other in others if cached_path(other).exists()]
    downloadable = [other.name for other in others if other.name not in ready and not other.weights.by_hand]
    if ready:
        remedy += f" These features work now: {', '.join(ready)}."
    if downloadable:
        remedy += f" These download by themselves: {', '.join(downloadable)}."
    return remedy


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
