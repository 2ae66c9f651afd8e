"""A reel's loudness, against ITU-R BS.1770 written out plainly."""

import av
import numpy as np
import pytest
from scipy import signal

import avfeat
from tests.helpers import tone, write_video

K_WEIGHTING = [  # at 48 kHz, from the Recommendation's tables 1 and 2
    [1.53512485958697, -2.69169618940638, 1.19839281085285, 1, -1.69065929318241, 0.73248077421585],
    [1, -2, 1, 1, -1.99004745483398, 0.99007225036621],
]


def lufs(stereo):
    squares = (signal.sosfilt(K_WEIGHTING, stereo) ** 2).sum(0)
    blocks = np.array([squares[start : start + 19200].mean() for start in range(0, len(squares) - 19199, 4800)])
    blocks = blocks[blocks > 10 ** ((-70 + 0.691) / 10)]
    return -0.691 + 10 * np.log10(blocks[blocks > blocks.mean() / 10].mean()) if len(blocks) else -np.inf


def sound_of(reel):
    with av.open(str(reel.path)) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)


def test_a_pause_gets_the_gain_of_the_speech_around_it(tmp_path):
    room = np.random.default_rng(0).normal(0, 0.006, (1, 8 * 48000))
    sound = room + tone(8, during=(0, 2), level=0.2) + tone(8, during=(6, 8), level=0.2)
    source = write_video(tmp_path / "a.mov", 8, audio="pcm_f32le", sound=[(0, sound)])
    heard = sound_of(
        avfeat.reel([avfeat.Cut("a", str(source), start, start + 2) for start in (0, 3)], tmp_path / "r.mp4")
    )
    speech, pause = lufs(heard[:, 2400:93600]), lufs(heard[:, 98400:189600])
    assert speech == pytest.approx(-16, abs=1)
    assert speech - pause == pytest.approx(lufs(sound[:, :96000]) - lufs(room), abs=2)


def test_cuts_are_levelled_and_near_silence_is_not_raised(tmp_path):
    random = np.random.default_rng(0)
    knocks = random.normal(0, 0.01, (1, 96000)) * (1 + 25 * (np.arange(96000) % 24000 < 100))
    murmur = tone(2, level=0.005) * (np.arange(96000) % 48000 < 20000)
    hiss = random.normal(0, 0.002, (1, 96000))
    sounds = [tone(2, level=0.95), tone(2, level=0.02), knocks, murmur, hiss, np.zeros((1, 96000))]
    files = [write_video(tmp_path / f"{n}.mov", 2, audio="pcm_f32le", sound=[(0, x)]) for n, x in enumerate(sounds)]
    heard = sound_of(avfeat.reel([avfeat.Cut(file.name, str(file), 0, 2) for file in files], tmp_path / "reel.mp4"))
    levels = [lufs(heard[:, n * 96000 + 2400 : (n + 1) * 96000 - 2400]) for n in range(6)]
    assert levels[:4] == pytest.approx([-16] * 4, abs=1)
    assert levels[4:] == [pytest.approx(-55, abs=1.5), -np.inf]
    assert 20 * np.log10(np.abs(signal.resample_poly(heard, 4, 1, axis=1)).max()) < -1
