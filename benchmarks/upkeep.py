"""Change an archive, kill `store sync` and `store compact` at random moments, and compare with a fresh extraction.

python -m benchmarks.upkeep [--kills 50]

The videos are generated, and the networks are the tests' toys. Each kill comes soon after the command's first write.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import avfeat
from benchmarks.kills import QUICK_FLUSH, interrupt
from tests.helpers import assert_same_store, write_toys, write_video
from tests.store.faults import traces


class Archive:
    def __init__(self, folder: Path, extractor: avfeat.Extractor) -> None:
        self.folder, self._extractor, self._chance, self._names = folder, extractor, random.Random(0), 0
        self.names_gone: list[bytes] = []
        self.content_gone: list[bytes] = []
        for _ in range(30):
            self._record(self._new_path())

    def change(self, stored: set[str]) -> None:
        """`stored` has the SHA-256 of each recording that the store holds. Only those are its to erase."""
        deleted, moved, replaced = self._chance.sample(sorted(self.folder.rglob("*.mp4")), 3)
        for file in (deleted, replaced):
            video = self._extractor(file)  # which leaves a copy in the cache
            if video.entry.source.sha256 in stored:
                self.content_gone += [video.features["colours"][0].tobytes(), video.entry.source.sha256[:16].encode()]
        self.names_gone += [deleted.name.encode(), moved.name.encode()]
        deleted.unlink()
        os.renames(moved, self._new_path())
        self._record(replaced)
        self._record(self._new_path())

    def _new_path(self) -> Path:
        self._names += 1
        return self.folder / f"day-{self._names % 5}" / f"take-{self._names:04d}.mp4"

    def _record(self, path: Path) -> None:
        pixels = np.random.default_rng(self._chance.getrandbits(32)).integers(0, 255, (32, 32, 3), np.uint8)
        write_video(path, 3, 5, draw=lambda frame: pixels, audio="aac", rate=8000)


def kill_while_writing(store: Path, words: list[str], delay: float) -> bool:
    """False if the command finished first."""
    folders, first_write = [store / "index", store / "shards"], None
    before = [folder.stat().st_mtime_ns for folder in folders]

    def due() -> bool:
        nonlocal first_write
        if first_write is None and [folder.stat().st_mtime_ns for folder in folders] != before:
            first_write = time.monotonic()
        return first_write is not None and time.monotonic() > first_write + delay

    status, left = interrupt([*QUICK_FLUSH, "store", *words], signal.SIGKILL, due)
    assert status in (0, -signal.SIGKILL), status
    assert not left, left
    return status != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    wanted, chance, kills = parser.parse_args().kills, random.Random(1), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        work, os.environ["AVFEAT_CACHE"] = Path(folder), f"{folder}/cache"
        toys, store = write_toys(work / "toys"), work / "store"
        with avfeat.Extractor(toys) as extractor:
            archive = Archive(work / "archive", extractor)
            avfeat.extract(archive.folder, store, features=toys)
            sync = ["sync", str(store), str(archive.folder), "--features", toys, "--yes"]
            while kills.total() < wanted:
                archive.change({entry.source.sha256 for entry in avfeat.open_store(store).entries()})
                for words in (sync, ["compact", str(store)]):
                    kept = {video for video in avfeat.open_store(store) if (archive.folder / video).exists()}
                    kills[words[0]] += kill_while_writing(store, words, chance.expovariate(1 / 0.04))
                    assert kept <= {video.id for video in avfeat.open_store(store).scan()}
        avfeat.sync(store, archive.folder, features=toys, yes=True)
        avfeat.compact(store)
        for place in (store, work / "cache" / "features"):
            assert not traces(place, *archive.names_gone, *archive.content_gone)
        os.environ["AVFEAT_CACHE_GB"] = "0"
        fresh = avfeat.open_store(avfeat.extract(archive.folder, work / "fresh", features=toys).path)
        assert_same_store(avfeat.open_store(store), fresh)
        assert [each.source for each in avfeat.open_store(store).entries()] == [each.source for each in fresh.entries()]
        print(f"After these kills, {dict(kills)}, the store equals a fresh extraction of {len(fresh)} videos.")
        print(f"Nothing remains of {len(archive.names_gone)} names and {len(archive.content_gone) // 2} recordings.")


if __name__ == "__main__":
    main()
