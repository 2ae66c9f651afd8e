"""How close a fast engine must come to the network in fp32 torch, and the inputs on which that is tried."""

import numpy as np

from avfeat.cards import Input

LEAST_COSINE = 0.9999  # in fp32
LEAST_HALF_COSINE = 0.9998  # The aim is 0.999, and the worst real input errs about four times as much as a trial.
LEAST_HALF_CENTRED_COSINE = 0.99  # after subtracting the mean row: what tells one input from another must survive too


def is_faithful(found: np.ndarray, expected: np.ndarray, precision: str) -> bool:
    """Each has one row per input. Half precision needs two inputs or more."""
    if precision == "fp32":
        return lowest_cosine(found, expected) >= LEAST_COSINE
    mean = expected.mean(axis=0, dtype=float)
    centred_is_close = lowest_cosine(found - mean, expected - mean) >= LEAST_HALF_CENTRED_COSINE
    return centred_is_close and lowest_cosine(found, expected) >= LEAST_HALF_COSINE


def lowest_cosine(found: np.ndarray, expected: np.ndarray) -> float:
    """Over pairs of rows. Two rows of zeros agree, and a row that is not finite gives NaN."""
    found, expected = (rows.reshape(len(rows), -1).astype(float) for rows in (found, expected))
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    equal = (found == expected).all(axis=1).astype(float)
    return float(np.divide((found * expected).sum(axis=1), lengths, out=equal, where=lengths != 0).min())


def clip_rows(outputs: np.ndarray, rule: Input) -> np.ndarray:
    """The rows that would be stored: a network that gives many states per window has each 2 s of them averaged."""
    if rule.rule != "sound-windows":
        return outputs
    clips = min(max(rule.samples // (2 * rule.rate), 1), rule.states)
    states = outputs.reshape(len(outputs), -1, outputs.shape[-1])
    return np.concatenate([part.mean(axis=1) for part in np.array_split(states, clips, axis=1)])


def trial_inputs(rule: Input, shape: tuple[int, ...], count: int) -> np.ndarray:
    """(count, *shape), always the same. White noise would not do: networks answer it as they answer nothing real."""
    random = np.random.default_rng(0)
    if rule.modality == "picture":
        return np.stack([_moving_picture(random, shape[0], shape[1], busy=number % 2 == 0) for number in range(count)])
    length = shape[0] if shape[0] > 0 else max(2 * rule.rate, rule.samples)
    return np.stack([_sound(random, length, rule.rate) for _ in range(count)])


def _moving_picture(random: np.random.Generator, frames: int, size: int, busy: bool) -> np.ndarray:
    """(frames, size, size, 3) uint8: overlapping discs of every size, whose statistics are like a photograph's.

    A busy scene has strong contrast, and the camera pans over it. Any other is soft and nearly still.
    """
    contrast, step = (60, 1) if busy else (25, 0.1)
    side = size + frames
    y, x = np.ogrid[:side, :side]
    tint = random.uniform(60, 180) + random.normal(0, 20, 3)
    scene = np.full((side, side, 3), tint)
    for number in range(1, 40):
        top, left = random.uniform(0, side, 2)
        disc = (y - top) ** 2 + (x - left) ** 2 < (0.6 * side / number**0.7) ** 2
        scene[disc] = tint + random.normal(0, contrast) + random.normal(0, contrast / 3, 3)
    shading = 0.75 + 0.25 * np.sin(x * random.uniform(2, 8) / side + y * random.uniform(2, 8) / side)
    pixels = (scene * shading[..., None] + random.normal(0, 3, (side, side, 1))).clip(0, 255).astype(np.uint8)
    shifts = (step * np.arange(frames)).astype(int)
    return np.stack([pixels[shift // 2 : shift // 2 + size, shift : shift + size] for shift in shifts])


def _sound(random: np.random.Generator, length: int, rate: int) -> np.ndarray:
    """(length,) float32: bursts of a gliding tone with overtones, like syllables, over a quiet hiss."""
    seconds = np.arange(length) / rate
    pitch = random.uniform(100, 400) * (1 + 0.2 * np.sin(seconds * random.uniform(2, 9)))
    phase = (2 * np.pi * np.cumsum(pitch) / rate).astype(np.float32)
    tone = sum(np.sin(overtone * phase) * random.random() / overtone for overtone in range(1, 12))
    bursts = np.sin(seconds * random.uniform(5, 25)).clip(0)
    hiss = random.normal(0, 10 ** random.uniform(-3.5, -2), length)
    return (random.uniform(0.03, 0.3) * bursts * tone + hiss).astype(np.float32)
