"""Random commands, kills, interleaved runs and damage, against a plain dictionary of what the store should hold.

Whatever was reported done is readable, nothing else disappears, and nothing that was removed outlives a compaction.
"""

import hashlib
import os
import random
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pytest
from safetensors.numpy import save_file

import avfeat
from tests.helpers import scene, write_video
from tests.store.faults import Killed, before_write, kill, traces

NAMES = ["alpha.mp4", "bravo.mp4", "sub/charlie.mp4", "delta.mp4"]
SEEDS, STEPS = int(os.environ.get("AVFEAT_TEST_SEEDS", "4")), 45


@dataclass(frozen=True)
class Held:
    """One id in the dictionary."""

    content: str  # SHA-256
    features: frozenset
    path: str = field(compare=False)


@dataclass
class Command:
    """What one command may do, worked out before it runs, and what it then reported."""

    text: str
    run: Callable
    may_write: dict = field(default_factory=dict)  # id to the content that it may get
    may_replace: set = field(default_factory=set)  # ids whose content may change
    may_remove: set = field(default_factory=set)
    may_drop_colours: bool = False
    features: frozenset = frozenset()
    readable: set = field(default_factory=set)  # reported as done or skipped
    ended: bool = False


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, toys):
    """By SHA-256, four files' bytes and their features from an ordinary extraction; and other weights."""
    folder = tmp_path_factory.mktemp("recordings")
    for n in range(4):
        write_video(folder / f"{n}.mp4", 1 + n, 5, draw=lambda frame, n=n: scene() + 12 * n, audio="aac", rate=8000)
    save_file({"gain": np.full(1, 2, "f")}, folder / "double.safetensors")
    store = avfeat.open_store(avfeat.extract(folder, tmp_path_factory.mktemp("oracle"), features=toys).path)
    files = {(folder / name).read_bytes(): video.features for name, video in store.items()}
    return {
        hashlib.sha256(data).hexdigest(): (data, rows) for data, rows in files.items()
    }, folder / "double.safetensors"


class World:
    """Two cameras' folders that use the same names, and one store."""

    def __init__(self, root, seed, toys, recordings):
        self.chance, self.root, self.store = random.Random(seed), root, root / "store"
        self.cards = dict(zip(("colours", "loudness"), toys.split(","), strict=True))
        self.recordings, self.double = recordings
        self.files = {"camA": {}, "camB": {}}  # folder to name to content
        self.held, self.log, self.doubled, self.single_hash = {}, [], False, None
        self.staging = []
        for folder in (*self.files, *self.files):
            self.record(folder)
        self.step([self.extract(features=list(self.cards))])

    def record(self, folder=None):
        folder, name = folder or self.chance.choice(list(self.files)), self.chance.choice(NAMES)
        self.files[folder][name] = content = self.chance.choice(sorted(self.recordings))
        (self.root / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / folder / name).write_bytes(self.recordings[content][0])
        self.log.append(f"record {folder}/{name} {content[:4]}")

    def delete_or_rename(self):
        folder = self.chance.choice(list(self.files))
        files, new = self.files[folder], self.chance.choice(NAMES)
        if len(files) > 1:
            old = self.chance.choice(sorted(files))
            content = files.pop(old)
            if new in files or new == old:
                (self.root / folder / old).unlink()
            else:
                os.renames(self.root / folder / old, self.root / folder / new)
                files[new] = content
            self.log.append(f"{folder}/{old} goes, or becomes {new}")

    def weights(self, doubled, features=("colours",)):
        return {"colours": self.double} if doubled and "colours" in features else {}

    def extract(self, features=None, switch=False):
        folder, overwrite = self.chance.choice(list(self.files)), self.chance.random() < 0.25
        features = features or self.chance.choice([["colours"], ["loudness"], list(self.cards), list(self.cards)])
        files = dict(self.files[folder])
        options = {
            "features": [self.cards[name] for name in features],
            "weights": self.weights(self.doubled != switch, features),
            "overwrite": overwrite,
            "drop_conflicting": switch,
        }

        def run():
            result = avfeat.extract(self.root / folder, self.store, **options)
            assert {*result.done, *result.skipped, *(failure.id for failure in result.failed)} == files.keys()
            return {*result.done, *result.skipped}

        here = {name for name in files if name in self.held and self.held[name].path == str(self.root / folder / name)}
        return Command(
            f"extract {folder} {features} overwrite={overwrite} switch={switch}",
            run,
            may_write=files,
            may_replace=set(files) if overwrite else here,
            may_drop_colours=switch,
            features=frozenset(features),
        )

    def switch_weights(self):
        return self.extract(features=list(self.cards), switch=True)

    def sync(self):
        folder = self.chance.choice(list(self.files))
        files = dict(self.files[folder])
        here = {name for name, held in self.held.items() if held.path.startswith(str(self.root / folder))}
        options = {"features": list(self.cards.values()), "weights": self.weights(self.doubled)}

        def run():
            result = avfeat.sync(self.store, self.root / folder, yes=True, **options).extraction
            return {*result.done, *result.skipped}

        return Command(
            f"sync {folder}",
            run,
            may_write=files,
            may_replace=here & files.keys(),
            may_remove=here - files.keys(),
            features=frozenset(self.cards),
        )

    def remove(self):
        if not self.held:
            return self.compact()
        name = self.chance.choice(sorted(self.held))
        return Command(f"remove {name}", lambda: avfeat.remove(self.store, name, yes=True) and set(), may_remove={name})

    def compact(self):
        return Command("compact", lambda: avfeat.compact(self.store) and set())

    def any_command(self):
        kinds = [self.extract] * 4 + [self.sync, self.sync, self.remove, self.compact, self.compact]
        return self.chance.choice([*kinds, self.switch_weights])()

    def alone(self):
        command, reader, before = self.any_command(), avfeat.open_store(self.store), self.held
        self.step([command])
        if not command.may_drop_colours:  # A reader from before still gives the right values for untouched videos.
            for name in (name for name in before if before[name] == self.held.get(name)):
                self.check_values(reader[name], self.doubled)
        if command.text == "compact":
            failed = {failure.id for failure in avfeat.info(self.store).failures}
            staged = avfeat.open_store(self.store).root.staged
            gone = [name.encode() for name in NAMES if name not in self.held and name not in failed]
            assert staged or not traces(self.store, *gone)

    def killed(self):
        self.step([self.any_command()], kill_at=self.chance.randrange(8))

    def interleaved(self):
        self.step([self.any_command(), self.any_command()])

    def step(self, commands, kill_at=None):
        """Run the first command. Before one of its writes, run the second, or kill it."""

        def run(command):
            try:
                command.readable, command.ended = command.run(), True
            except avfeat.AvfeatError as error:  # The other command may have made this one impossible.
                self.log.append(f"  {error}")
                if len(commands) == 1:
                    raise

        first, *others = commands
        at = self.chance.randrange(6) if kill_at is None else kill_at
        self.log.append(f"{' AROUND '.join(c.text for c in commands)} (at {at}, kill={kill_at is not None})")
        action = kill if kill_at is not None else lambda: [run(other) for other in others]
        with before_write(at, action), suppress(Killed):
            run(first)
        self.compare(commands)

    def compare(self, commands):
        before, after = self.held, self.read()
        self.held = after
        dropping = any(command.may_drop_colours for command in commands)
        self.staging += [command for command in commands if command.may_drop_colours and not command.ended]
        for name in NAMES:
            old, new = before.get(name), after.get(name)
            writers = [command for command in commands if name in command.may_write]
            removable = any(name in command.may_remove for command in commands)
            # One command may bring an id into the other's folder, which the other then finds changed or gone.
            replaceable = any(name in command.may_replace for command in commands)
            if new and (not old or new.content != old.content):
                # What a killed run staged comes into force with the next run that has its settings.
                late = self.staging if dropping else []
                assert new.content in [command.may_write.get(name) for command in writers + late], name
                assert not old or replaceable or removable or (dropping and old.features == {"colours"}), name
            elif old and not removable and not (replaceable and len(commands) > 1):
                lost = old.features - (new.features if new else set())
                assert lost <= ({"colours"} if dropping else set()), name
            for command in (command for command in commands if command.ended):
                others = [other for other in commands if other is not command]
                if any(name in other.may_replace | other.may_remove or other.may_drop_colours for other in others):
                    continue
                if name in command.readable:
                    assert new and new.content == command.may_write[name] and new.features >= command.features, name
                elif name in command.may_remove and not writers:
                    # A renamed video keeps its old id if the new one failed.
                    failed = {content for other, content in command.may_write.items() if other not in command.readable}
                    assert not new or new.content in failed, name
                elif name in command.may_write and not others:  # Alone, it fails only for another folder's file.
                    assert old and old.content != command.may_write[name] and name not in command.may_replace, name

    def read(self):
        store, described = avfeat.open_store(self.store), avfeat.info(self.store)
        self.single_hash = self.single_hash or store.specs["colours"].weights
        self.doubled = store.specs["colours"].weights != self.single_hash
        videos = list(store.scan())
        for video in videos:
            self.check_values(video, self.doubled)
            assert video.id in [entry.id for entry in store.with_content(video.entry.source)]
        assert sorted(video.id for video in videos) == list(store)
        assert (described.videos, described.clips) == (len(videos), sum(len(video.times) for video in videos))
        assert described.videos_with.get("colours", 0) == sum("colours" in video.features for video in videos)
        return {v.id: Held(v.entry.source.sha256, frozenset(v.features), v.source) for v in videos}

    def check_values(self, video, doubled):
        for name, rows in video.features.items():
            expected = self.recordings[video.entry.source.sha256][1][name]
            np.testing.assert_allclose(rows, expected * (2 if doubled and name == "colours" else 1), atol=1e-4)

    def damage_a_shard(self):
        if not self.held:
            return
        store = avfeat.open_store(self.store)
        shard = self.chance.choice(sorted({place.shard for name in store for place in store.places(name).values()}))
        lost = {name: {f for f, place in store.places(name).items() if place.shard == shard} for name in store}
        path = self.store / "shards" / shard
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        self.log.append(f"truncate the shard of {lost}")
        for name in (name for name in lost if lost[name]):
            with pytest.raises(avfeat.AvfeatError, match=shard):
                store[name]
        problems = avfeat.info(self.store, verify=True).problems
        assert {each.video for each in problems if each.kind == "damaged"} >= {name for name in lost if lost[name]}
        left = {name: Held(held.content, held.features - lost[name], held.path) for name, held in self.held.items()}
        self.held = self.read()
        assert self.held == {name: held for name, held in left.items() if held.features}

    def lose_the_index(self):
        self.log.append("compact, then lose the index")
        avfeat.compact(self.store)
        store = avfeat.open_store(self.store)
        if not store.root.staged:  # Only the index says that they are staged.
            shutil.rmtree(self.store / "index")
            before, self.held = self.held, self.read()
            assert self.held == before
            avfeat.compact(self.store)  # which saves the rebuilt index

    def merge_into_a_new_store(self):
        self.log.append("merge")
        with before_write(self.chance.randrange(6), kill), suppress(Killed):
            avfeat.merge(self.store, self.root / "merged")
        avfeat.merge(self.store, self.root / "merged")
        shutil.rmtree(self.store)
        (self.root / "merged").rename(self.store)
        assert self.read() == self.held


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_was_reported_done_is_readable_and_nothing_else_disappears(tmp_path, toys, recordings, warm, seed):
    world = World(tmp_path, seed, toys, recordings)
    steps = [world.record] * 5 + [world.delete_or_rename] * 3 + [world.alone, world.killed, world.interleaved] * 4
    steps += [world.damage_a_shard, world.lose_the_index, world.merge_into_a_new_store]
    try:
        for _ in range(STEPS):
            world.chance.choice(steps)()
    finally:
        print(*world.log, sep="\n")
