"""From a card to the code that it names: the method, and the network."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module, util
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from torch import nn

from avfeat.cards import ModelCard, built_in, read_toml
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_path, key_of, read_bytes
from avfeat.learning import methods
from avfeat.learning.method import Method
from avfeat.networks.clips import Shape

_SIZES = ("width", "inner", "rank", "iterations")


@dataclass(frozen=True)
class Model:
    card: ModelCard
    path: Path | None = None  # of a user's own card

    @property
    def method_type(self) -> type[Method]:
        names = [module.name for module in iter_modules(methods.__path__)]
        return import_module(f"{methods.__name__}.{choose('method', self.card.method, names)}").METHOD

    @property
    def code_key(self) -> str:
        """Changes when a user edits their network's file. Empty for installed code."""
        file = self._file()
        return key_of(read_bytes(file)) if file else ""

    def new_network(self, method: Method, shape: Shape, options: dict[str, Any]) -> nn.Module:
        name, network_type = self.card.name, self._network_type()
        try:
            if not self.path and any(options.get(size) == 0 for size in _SIZES):
                raise ValueError("sizes must be 1 or more")
            network = network_type(shape, **options)
            method.check_network(network)
        except (ValueError, TypeError) as error:
            raise UsageError(f"These settings make no {name} network: {error}.") from error
        if method.settings.window > getattr(network, "most_clips", method.settings.window):
            raise UsageError(f"{name} takes a window of at most {network.most_clips} clips.")
        return network

    def _file(self) -> Path | None:
        module = self.card.network.rpartition(":")[0]
        return self.path.parent / module if self.path and module.endswith(".py") else None

    def _network_type(self) -> Any:
        module, _, name = self.card.network.rpartition(":")
        if not module:
            raise AvfeatError(f'{self.path}: write network = "FILE.py:CLASS" or "MODULE:CLASS".')
        file = self._file()
        try:
            return getattr(_import_file(file, self.code_key) if file else import_module(module), name)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise AvfeatError(f"{self.path}: cannot load the network {self.card.network}: {error}.") from error


def find_model(name: PathLike) -> Model:
    """A built-in model by its name, or a user's by its card's path. Only a user may name a card: its code is run."""
    if str(name).lower().endswith(".toml"):
        path = as_path(name)
        return Model(read_toml(path, ModelCard), path)
    return built_in_model(str(name))


def built_in_model(name: str) -> Model:
    cards = built_in(ModelCard)
    return Model(cards[choose("model", name, cards)])


@cache
def _import_file(path: Path, code_key: str) -> Any:
    """Each version of a file is imported once."""
    spec = util.spec_from_file_location(f"avfeat_network_{code_key}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
