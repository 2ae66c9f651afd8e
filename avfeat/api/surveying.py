"""The most that each video can score for a search, from indexes that are made when first needed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from avfeat.api.search import Search
from avfeat.extraction import cache
from avfeat.files import key_of
from avfeat.observer import Progress
from avfeat.search.best import Survey, survey
from avfeat.search.digests import DigestScorer, DigestTable, digest_tables
from avfeat.search.index import indexed
from avfeat.search.pictures import Pictures
from avfeat.search.table import ClipTable, in_blocks
from avfeat.storage import locate
from avfeat.store import Video

FEWEST_TO_INDEX = 100  # Fewer videos are scored faster than an index is kept up.


def survey_of(search: Search) -> Survey | None:
    """None if every video has to be scored: they are few, or no index serves the query."""
    scorer, indexes = search.scorer, _Indexes(search)
    pictures = scorer.pictures if search.query.prompts or search.query.like else None
    # Only prompts differ between a search's queries, so the first one's words and sounds are those of all.
    digested = [part for part in scorer.parts[0].requirements() if isinstance(part, DigestScorer)]
    if pictures:  # Words and sounds that still have to be extracted are then needed only where the picture matches.
        digested = [part for part in digested if indexes.are_stored(part.tracks)]
    if not (pictures or digested) or len(indexes.versions) < FEWEST_TO_INDEX:
        return None
    if pictures:
        found = survey(indexes.clip_tables(pictures), scorer.queries)
    else:
        videos = sorted(indexes.versions)  # the order in which ties are broken
        found = Survey(videos, {name: np.ones(len(videos)) for name in scorer.queries}, variety=0)
    for part in digested:
        found = found.limited_to(indexes.video_ceilings(part))
    return found


class _Indexes:
    def __init__(self, search: Search) -> None:
        self._inputs, self._videos = search.inputs, search.videos

    @cached_property
    def versions(self) -> dict[str, str]:
        """For each video, a text that changes when its features do."""
        if self._videos.store is not None:
            return {each.id: f"{each.source.sha256} {each.revision}" for each in self._videos.store.entries()}
        versions = dict.fromkeys(self._videos.paths, "")
        for video, path in self._videos.paths.items():
            with suppress(OSError):
                stat = path.stat()
                versions[video] = f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        return versions

    def are_stored(self, tracks: Sequence[str]) -> bool:
        store = self._videos.store
        return store is not None and all(name in store.specs for name in tracks) and not store.lacking(tracks)

    def clip_tables(self, pictures: Pictures) -> Iterator[ClipTable]:
        def compute(ids: list[str]) -> Iterator[ClipTable]:
            return in_blocks(map(pictures.table, self._read([pictures.feature], ids)))

        return indexed(ClipTable, self._folder([pictures.feature], pictures.key), self.versions, compute)

    def video_ceilings(self, scorer: DigestScorer) -> dict[str, float]:
        """For each video that can be read."""

        def compute(ids: list[str]) -> Iterator[DigestTable]:
            return digest_tables(scorer, self._read(scorer.tracks, ids))

        ceilings: dict[str, float] = {}
        for table in indexed(DigestTable, self._folder(scorer.tracks, scorer.digest_version), self.versions, compute):
            ceilings.update(zip(table.videos, scorer.video_ceilings(table.digests).tolist(), strict=True))
        return ceilings

    def _read(self, tracks: Sequence[str], ids: list[str]) -> Iterator[Video]:
        with Progress("Indexing", len(ids)) as progress:
            for done, video in enumerate(self._videos.read(tracks, ids), 1):
                progress.update(done, f"{done}/{len(ids)} videos")
                yield video

    def _folder(self, tracks: Sequence[str], method: object) -> Path | None:
        places = [ascii(str(locate(each))) for each in self._inputs]
        return cache.index_folder(key_of(places, self._videos.specs(tracks), method))
