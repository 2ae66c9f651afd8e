"""Extraction reads and demultiplexes a file once, and gets what separate passes get."""

import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeat.extraction import hashing
from avfeat.media import interleaving, reader
from avfeat.media.reader import Picture, Reader
from tests.helpers import MIDPOINT, SAMPLES, sample, tone, write_video


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 100))))
def test_the_hash_is_the_files_however_it_is_read(reads):
    data = bytes(range(256))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hashing, "_LONGEST_GAP", 40)
        file = hashing.HashingFile(io.BytesIO(data), "a", lambda: None)
        for start, size in reads:
            file.seek(start)
            assert file.read(size) == data[start : start + size]
    assert file.sha256(len(data)) == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("rules", [[MIDPOINT], [MIDPOINT, SAMPLES]])
def test_a_file_is_opened_once(tmp_path, monkeypatch, rules):
    path, opened, open_container = write_video(tmp_path / "a.mp4", 20, audio="aac"), [], reader.open_container
    monkeypatch.setattr(reader, "open_container", lambda *given: opened.append(1) or open_container(*given))
    monkeypatch.setattr("avfeat.media.demuxing.open_container", None)
    monkeypatch.setattr(interleaving, "open_container", None)
    decoded = sample(path, *rules)[0]
    assert (len(opened), decoded.source.sha256) == (1, hashlib.sha256(path.read_bytes()).hexdigest())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("sound", [[(0, tone(1))], [(7, tone(1))], [(0, tone(16))]], ids=["early", "late", "long"])
def test_a_stream_far_from_the_others_goes_on_alone(tmp_path, monkeypatch, name, sound):
    def heard_and_seen(**options):
        with Reader(path, **options) as opened:
            events = list(opened.read(lambda start, end: True, [8000]))
            pictures = [event.seconds for event in events if isinstance(event, Picture)]
            samples = np.concatenate([event.samples for event in events if not isinstance(event, Picture)])
            return pictures, samples.tolist(), opened.seconds, opened.damage

    path, reopened, open_container = (
        write_video(tmp_path / name, 8, audio="aac", sound=sound),
        [],
        reader.open_container,
    )
    monkeypatch.setattr(interleaving, "MOST_WAITING_BYTES", 500)
    monkeypatch.setattr(interleaving, "open_container", lambda path: reopened.append(1) or open_container(path))
    with path.open("rb") as file:
        assert heard_and_seen(file=file) == heard_and_seen()
    assert reopened
