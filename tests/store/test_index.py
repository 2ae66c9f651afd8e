"""The index against a plain dictionary, with segments so small that every kind of merge happens."""

import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

import avfeat
from avfeat.storage.local import LocalStorage
from avfeat.store import commits, segment, writer
from tests.helpers import spec, video, write_store
from tests.store.faults import before_write

ROWS = {"a": np.ones((1, 2), "f")}


@pytest.fixture
def small_segments(monkeypatch):
    for module in (segment, commits):
        monkeypatch.setattr(module, "MOST_KEYS", 60)
    monkeypatch.setattr(segment, "_KEYS_PER_BLOCK", 3)
    monkeypatch.setattr(segment, "_BLOCKS_PER_READ", 4)
    monkeypatch.setattr(segment, "_SMALL_BYTES", 0)


def test_lookups_and_scans_match_a_dictionary(tmp_path, small_segments):
    chance, expected = random.Random(0), {}
    keys = ["x" + "".join(chance.choices("a\t/é日😀 ", k=chance.randint(1, 4))) for _ in range(300)]
    for step in range(60):
        changes = {key: chance.choice([step, step, None]) for key in chance.sample(keys, chance.choice([1, 5, 90]))}
        commits.commit(tmp_path, lambda catalog, changes=changes: [catalog.index.put(*c) for c in changes.items()])
        (commits.merge_all_segments if step % 25 == 24 else commits.merge_recent_segments)(tmp_path)
        expected = {key: value for key, value in (expected | changes).items() if value is not None}
        index, prefix = commits.load(tmp_path).index, chance.choice(keys)[: chance.randint(1, 3)]
        assert [(prefix + key, msgspec.msgpack.decode(raw)) for key, raw in index.scan(prefix)] == sorted(
            item for item in expected.items() if item[0].startswith(prefix)
        )
        for key in chance.sample(keys, 20):
            assert msgspec.msgpack.decode(index.get(key) or b"\xc0") == expected.get(key)


def test_a_reader_finishes_while_the_files_that_it_began_with_are_replaced(tmp_path, small_segments):
    names = [f"{number:03d}" for number in range(120)]
    for part in range(3):
        write_store(tmp_path, [video(name, {"a": np.full((1, 2), int(name), "f")}) for name in names[part::3]])
    store, seen = avfeat.open_store(tmp_path), []
    for name in store:
        seen.append(store[name].features["a"][0, 0])
        if len(seen) in (10, 70):
            avfeat.remove(tmp_path, name, yes=True)
            avfeat.compact(tmp_path)
    assert seen == list(range(120))
    with pytest.raises(avfeat.AvfeatError, match="another run has changed"):
        store["009"]


def test_a_slow_writer_does_not_commit_under_a_number_that_was_long_since_used(tmp_path):
    write_store(tmp_path, [video("first", ROWS)])

    def many_commits():
        for number in range(12):
            write_store(tmp_path, [video(str(number), ROWS)])

    with before_write(2, many_commits) as reached:  # its shard, its segment, and then its root
        write_store(tmp_path, [video("slow", ROWS)])
    assert reached
    assert set(avfeat.open_store(tmp_path)) == {"first", "slow", *map(str, range(12))}


def test_writers_and_compactions_at_once_lose_nothing(tmp_path):
    write_store(tmp_path, [video("first", ROWS)])

    def work(worker):
        for number in range(8):
            avfeat.compact(tmp_path) if worker < 2 else write_store(tmp_path, [video(f"{worker}/{number}", ROWS)])

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))
    assert len([found.id for found in avfeat.open_store(tmp_path).values()]) == 25


def test_opening_describing_and_adding_read_a_small_part_of_a_large_index(tmp_path, monkeypatch):
    monkeypatch.setattr(segment, "_SMALL_BYTES", 0)
    chance, specs = random.Random(0), {"a": spec("a", 2)}
    write_store(tmp_path, [video(str(n), ROWS, content=chance.randbytes(32).hex()) for n in range(12_000)])
    avfeat.compact(tmp_path)
    read, get = [], LocalStorage.get
    monkeypatch.setattr(LocalStorage, "get", lambda *arguments: read.append(get(*arguments)) or read[-1])
    assert (avfeat.info(tmp_path).videos, "777" in avfeat.open_store(tmp_path)) == (12_000, True)
    with writer.Writer(tmp_path, specs) as shards:
        shards.add(video("new", ROWS))
    assert sum(map(len, read)) < sum(path.stat().st_size for path in (tmp_path / "index").iterdir()) / 10
