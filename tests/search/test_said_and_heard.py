import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from avfeat.backbones.sounds.classes import audioset_classes
from avfeat.errors import UsageError
from avfeat.search import sound_names
from avfeat.search.sounds import SoundScorer
from avfeat.search.words import WordsScorer
from avfeat.store import Event, Events
from avfeat.subtitles import mark_sentences
from tests.helpers import video

SENTENCES = [
    "Mr. Smith sold 40 horses in 1995.",
    "The well-known café has a new website!",
    "It's a category of cars, really.",
    "The Web space telescope unfolds.",
    "今天 天气 很好。",
]


def with_track(name, events):
    return replace(video("a", {"rows": np.zeros((15, 1))}), own_tracks={name: Events(events)})


def said(text):
    """The matching moments, in a video whose words last half a second each."""
    words = [Event(n / 2, n / 2 + 0.5, word) for n, word in enumerate(" ".join(SENTENCES).split())]
    result = WordsScorer(text).score(with_track("words", mark_sentences(words)))
    return [moment for moment in result.moments if moment.score >= 0.5], result.scores


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("SMITH", 0),
        ("horse", 0),
        ("forty horses", 0),
        ("nineteen ninety-five", 0),
        ("well known cafe", 1),
        ("web site", 1),
        ("its a catagory", 2),
        ("Webb Space Telescope", 3),
        ("天气", 4),
    ],
)
def test_the_whole_sentence_is_found(text, sentence):
    assert [moment.text.replace(" ", "") for moment in said(text)[0]] == [SENTENCES[sentence].replace(" ", "")]


@pytest.mark.parametrize("text", ["cat", "card", "houses", "unfolded", "1996", "a submarine", "old"])
def test_other_words_do_not_match(text):
    assert said(text)[0] == []


@pytest.mark.parametrize(
    ("written", "asked"), [("harbor", "harbour"), ("centres", "centers"), ("realized", "realised")]
)
def test_british_and_american_spellings_are_the_same(written, asked):
    assert WordsScorer(asked).score(with_track("words", [Event(0, 1, written)])).moments[0].score == 1


def test_times_scores_and_phrases_across_sentences():
    (moment,), scores = said("new website")
    assert (moment.start, moment.end, moment.score, moment.text) == (3.5, 7, 1, SENTENCES[1])
    assert scores.tolist() == [0, 1, 1, 1] + [0] * 11
    assert 0.5 < said("new websites")[0][0].score < 1
    assert said("in 1995 the well known")[0][0].text == " ".join(SENTENCES[:2])
    assert not WordsScorer("anything").score(with_track("words", [])).moments
    with pytest.raises(UsageError, match="needs some words"):
        WordsScorer("?!")


@pytest.mark.parametrize(
    ("name", "first_classes"),
    [
        ("APPLAUSE", ["Applause"]),
        ("the sound of dogs barking", ["Bark"]),
        ("someone sneezing", ["Sneeze"]),
        ("crow", ["Crow"]),
        ("fiddle", ["Violin, fiddle"]),
        ("door slam", ["Door", "Slam"]),
    ],
)
def test_everyday_names(name, first_classes):
    assert [group[0] for group in sound_names.resolve_sound(name)] == first_classes


def test_every_class_can_be_named_and_every_name_is_of_real_classes():
    everyday = tomllib.loads(Path(sound_names.__file__).with_suffix(".toml").read_text())
    assert {name for classes in everyday.values() for name in classes} <= set(audioset_classes())
    assert [name for name in audioset_classes() if name not in sound_names.resolve_sound(name)[0]] == []
    with pytest.raises(UsageError, match="Did you mean: applause"):
        sound_names.resolve_sound("aplause")


def test_near_sounds_are_one_moment_and_both_halves_of_a_name_must_be_heard():
    heard = [(1, 2, "Bark", 0.8), (2.5, 3, "Yip", 0.3), (9, 10, "Bark", 0.05), (12, 13, "Bark", 0.01)]
    heard += [(20, 24, "Door", 0.9), (23, 26, "Slam", 0.9)]
    stored = with_track("sounds", [Event(start, end, label=label, score=score) for start, end, label, score in heard])
    result = SoundScorer("barking").score(stored)
    assert [(moment.start, moment.end) for moment in result.moments] == [(1, 3), (9, 10), (12, 13)]
    assert [round(moment.score, 2) for moment in result.moments] == [0.99, 0.5, 0.16]
    assert np.flatnonzero(result.scores).tolist() == [0, 1, 4, 6]
    assert [(moment.start, moment.end) for moment in SoundScorer("door slam").score(stored).moments] == [(23, 24)]
    assert not SoundScorer("rain").score(stored).moments
