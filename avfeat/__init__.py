"""Audio-visual features and highlight detection for folders of videos."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from avfeat.errors import AvfeatError

if TYPE_CHECKING:
    from avfeat.api.demo import demo
    from avfeat.api.doctor import doctor
    from avfeat.api.embed_text import embed_text
    from avfeat.api.evaluate import evaluate
    from avfeat.api.experiment import experiment
    from avfeat.api.export import export
    from avfeat.api.extract import extract
    from avfeat.api.extractor import Extractor
    from avfeat.api.find import find
    from avfeat.api.info import info
    from avfeat.api.prepare import prepare
    from avfeat.api.reel import reel
    from avfeat.api.report import report
    from avfeat.api.score import score
    from avfeat.api.train import train
    from avfeat.api.upkeep import compact, merge, remove, sync
    from avfeat.api.weights import weights
    from avfeat.datasets.registry import register_dataset
    from avfeat.highlights.cuts import Cut
    from avfeat.learning.dataset import StoreDataset
    from avfeat.observer import Observer, observing
    from avfeat.review.server import review
    from avfeat.store import open_store

__version__ = "0.1.0"
__all__ = [
    "AvfeatError",
    "Cut",
    "Extractor",
    "Observer",
    "StoreDataset",
    "compact",
    "demo",
    "doctor",
    "embed_text",
    "evaluate",
    "experiment",
    "export",
    "extract",
    "find",
    "info",
    "merge",
    "observing",
    "open_store",
    "prepare",
    "reel",
    "register_dataset",
    "remove",
    "report",
    "review",
    "score",
    "sync",
    "train",
    "weights",
]
# Where a name is defined, if not in the module avfeat.api.NAME.
_HOMES = {
    "Cut": "avfeat.highlights.cuts",
    "Extractor": "avfeat.api.extractor",
    "Observer": "avfeat.observer",
    "StoreDataset": "avfeat.learning.dataset",
    "compact": "avfeat.api.upkeep",
    "merge": "avfeat.api.upkeep",
    "observing": "avfeat.observer",
    "open_store": "avfeat.store",
    "register_dataset": "avfeat.datasets.registry",
    "remove": "avfeat.api.upkeep",
    "review": "avfeat.review.server",
    "sync": "avfeat.api.upkeep",
}

# `review` names both a function and a package. A package's first import makes it an attribute here, which would hide
# the function, so that import is done now (it is empty) and the attribute is dropped.
import_module("avfeat.review")
del globals()["review"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for the libraries that it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'avfeat' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, f"avfeat.api.{name}")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
