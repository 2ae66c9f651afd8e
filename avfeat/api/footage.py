"""The videos behind STORE|VIDEO..., with the features that a command needs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from avfeat.api.extract import extract_files
from avfeat.backbones.catalog import backbone_card
from avfeat.cards import feature_names
from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.inputs import find_videos
from avfeat.extraction.recipe import Recipe, resolve_recipe
from avfeat.files import PathLike, as_list, as_path, cache_dir, key_of
from avfeat.store import Spec, Store, Video
from avfeat.store.failures import Failure
from avfeat.store.manifest import is_store


class Videos:
    def __init__(
        self,
        inputs: PathLike | Iterable[PathLike],
        features: str | list[str] | None = None,
        weights: Mapping[str, PathLike] | None = None,
        device: str = "auto",
        like: Mapping[str, Spec] | None = None,
    ) -> None:
        paths = [as_path(path) for path in as_list(inputs)]
        if len(paths) > 1 and any(map(is_store, paths)):
            raise UsageError("Name one store, or videos.")
        self.store = Store(paths[0]) if len(paths) == 1 and is_store(paths[0]) else None
        self.failed: list[Failure] = []
        if self.store is None:
            self.paths = find_videos(paths)
        else:
            self.paths = {video: Path(path) for video in self.store if (path := self.store.entry(video).source.path)}
        self.ids = list(self.paths if self.store is None else self.store)
        self._cards = {backbone_card(card).name: card for card in feature_names(features)}
        self._weights, self._device, self._like = weights, device, like

    def specs(self, names: Iterable[str]) -> dict[str, Spec]:
        if self.store is not None:
            return {name: self.store.specs[name] for name in names if name in self.store.specs}
        recipe = self._recipe(names)
        return recipe.specs({name: checkpoint.sha256 for name, checkpoint in recipe.checkpoints().items()})

    def read(self, names: Iterable[str], ids: Iterable[str] | None = None) -> Iterator[Video]:
        names, ids = list(names), list(self.ids if ids is None else ids)
        if self.store is not None:
            yield from self.store.read_all(ids, names)
            return
        recipe = self._recipe(names)
        keys = {key_of(ascii(str(self.paths[video]))): video for video in ids}
        paths = {key: self.paths[video] for key, video in keys.items()}
        cache = cache_dir() / "features" / key_of(self.specs(names))
        result = extract_files(paths, cache, recipe, ranges=_ranges(recipe, paths), retry_failed=True)
        self.failed += [msgspec.structs.replace(failure, id=keys.pop(failure.id)) for failure in result.failed]
        for video in Store(cache).read_all(keys, names) if keys else []:
            yield replace(video, entry=msgspec.structs.replace(video.entry, id=keys[video.id]))

    def _recipe(self, names: Iterable[str]) -> Recipe:
        cards = [self._cards.get(name, name) for name in names]
        if not self._like:
            return resolve_recipe(None, cards, self._weights, device=self._device)
        spec = next(iter(self._like.values()))
        if spec.imported:
            raise AvfeatError(
                "This run was trained on imported features, which avfeat cannot make from videos. Score a store."
            )
        seconds = float(spec.clips.removesuffix(" s")) if spec.clips.endswith(" s") else None
        return resolve_recipe(None, cards, self._weights, seconds, self._device, spec.decoder, spec.clips)


open_videos = Videos


def _ranges(recipe: Recipe, paths: Mapping[str, Path]) -> dict[str, Any]:
    """A run trained on YouTube Highlights expects clips like that dataset's."""
    if recipe.clips != "youtube":
        return {}
    from avfeat.datasets.youtube import ranges_for
    from avfeat.media.probe import frame_rate, frame_times

    rates = {video: frame_rate(path) for video, path in paths.items()}
    return {video: ranges_for(len(frame_times(paths[video])), fps) for video, fps in rates.items() if fps}
