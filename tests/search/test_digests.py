"""The indexes of words and sounds change no result."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avfeat
from avfeat.api import surveying
from avfeat.search.sounds import SoundScorer
from avfeat.search.words import WordsScorer
from avfeat.store import Event, Events, Spec, writer
from tests.helpers import spec, video

WORDS = "the dog dogs a web site website Website, telescope telescopes telescape 40 forty café cafe s 天气 unfolds."
SOUNDS = ["Applause", "Clapping", "Door", "Slam", "Music", "Horse", "Run"]


def spoken(words):
    return Events([Event(n / 2, n / 2 + 0.5, word, label="end" if n % 3 == 2 else "") for n, word in enumerate(words)])


def with_tracks(name="a", **tracks):
    rows = np.random.default_rng(list(name.encode())).normal(1, 0.4, size=(4, 8)).astype("f")
    return replace(video(name, {"picture": rows}, content=name.encode().hex()), own_tracks=tracks)


def made_up(number):
    random = np.random.default_rng(number)
    sounds = [Event(n, n + 2, label=str(random.choice(SOUNDS)), score=round(random.random() ** 4, 4)) for n in range(4)]
    words = spoken(random.choice(WORDS.split(), number % 7).tolist())
    return with_tracks(f"{number:03d}.mp4", words=words, sounds=Events(sounds))


def best_score(scorer, clips):
    return max((moment.score for moment in scorer.score(clips).moments), default=0)


@settings(max_examples=400)
@given(st.lists(st.text("abs", min_size=1, max_size=7), max_size=8), st.text("abs", min_size=1, max_size=24))
def test_no_transcript_scores_above_its_ceiling(words, phrase):
    for said in (words, [*words, phrase[1:] or "a"], [phrase[:3], "b", *words[:1], phrase[3:] or "a"], [phrase + "s"]):
        scorer, clips = WordsScorer(phrase), with_tracks(words=spoken(said))
        assert best_score(scorer, clips) <= scorer.video_ceilings([scorer.digest(clips)])[0] + 1e-9


def test_a_transcript_without_the_words_is_ruled_out():
    digest = WordsScorer("x").digest(with_tracks(words=spoken(["A", "good", "ogre", "has", "dogma."])))
    ceilings = [WordsScorer(text).video_ceilings([digest])[0] for text in ("dog", "submarine", "good ogres")]
    assert max(ceilings[:2]) < 0.5 and ceilings[2] == 1


@pytest.mark.parametrize("name", ["applause", "horse running", "music"])
def test_a_sounds_ceiling_is_its_score_or_a_little_more(name):
    scorer, videos = SoundScorer(name), [made_up(number) for number in range(60)]
    over = scorer.video_ceilings([scorer.digest(each) for each in videos]) - [best_score(scorer, v) for v in videos]
    assert over.min() >= -1e-9 and np.median(over) < 0.02


@pytest.fixture
def store(tmp_path):
    """The last video lacks both tracks, and has no file to compute them from."""
    specs = {name: Spec(name, "sound", 0, "", {}, "2 s", "av", kind="events") for name in ("words", "sounds")}
    specs["picture"] = spec("picture", 8, "picture")
    writer.claim(tmp_path / "store", specs, {}, False)
    with writer.Writer(tmp_path / "store", specs) as shards:
        for each in [*map(made_up, range(110)), with_tracks("bare.mp4")]:
            shards.add(each)
    return tmp_path / "store"


@pytest.mark.parametrize(
    "query",
    [
        {"said": "dog"},
        {"said": "web site telescope", "min_score": 0.1},
        {"sound": "applause"},
        {"said": "forty", "sound": "music"},
        {"said": "cafe", "like": "000.mp4@1"},
    ],
    ids=str,
)
def test_the_index_changes_no_result(store, monkeypatch, query):
    with monkeypatch.context() as patch:
        patch.setattr(surveying, "FEWEST_TO_INDEX", 10**9)
        expected = avfeat.find(store, **query, top=5)
    assert expected
    for _ in ("as the index is made", "from the index"):
        assert avfeat.find(store, **query, top=5) == expected


def test_a_video_that_lacks_the_track_is_named_every_time(store):
    for _ in ("as the index is made", "from the index"):
        assert [failure.id for failure in avfeat.find(store, said="dog").failed] == ["bare.mp4"]
