from contextlib import contextmanager
from dataclasses import replace

import pytest

import avfeat
from avfeat.api.search import Search
from avfeat.media import synthetic
from avfeat.review.server import serving
from avfeat.review.session import Session
from avfeat.search.query import Query
from avfeat.store import Event, Events, Spec, writer

HOSTILE = "=<img src=x onerror=alert(1)> #1 100%.mp4"
SAID = ["Look", "<script>alert(1)</script>", "a", "ball."]


@pytest.fixture(scope="session")
def balls(tmp_path_factory):
    """Three videos, in each of which a red ball appears once."""
    folder = tmp_path_factory.mktemp("review") / "footage"
    folder.mkdir()
    for seed, name in enumerate([HOSTILE, "b.mp4", "c.mp4"]):
        synthetic.write_video(folder / name, seed)
    return folder


@pytest.fixture(scope="session")
def balls_store(balls):
    """Their store, with a made-up transcript of the first."""
    store = avfeat.open_store(avfeat.extract(balls, balls.parent / "store", features="clip,shots").path)
    specs = {"words": Spec("words", "sound", 0, "0", {}, store.specs["clip"].clips, "av", kind="events")}
    writer.claim(store.path, specs, {}, False)
    with writer.Writer(store.path, specs) as shards:
        for name in store:
            words = [Event(12 + n / 2, 12.5 + n / 2, text) for n, text in enumerate(SAID)] if name == HOSTILE else []
            shards.add(replace(store.read(name, []), own_tracks={"words": Events(words)}))
    return store.path


@pytest.fixture
def serve(tmp_path):
    """Starts the app as `avfeat review` does, with its marks in labels.csv."""

    @contextmanager
    def start(inputs, **query):
        session = Session(Search(inputs, Query.of(**query), shots=True), tmp_path / "labels.csv")
        with serving(session) as server:
            yield server.url

    return start
