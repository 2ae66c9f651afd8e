"""HLG and PQ pictures (ITU-R BT.2100) as SDR, with HDR's reference white at SDR's white (BT.2408)."""

from functools import cache

import numpy as np

PQ, HLG = TRANSFERS = (16, 18)  # FFmpeg's codes
_WHITE_NITS, _HLG_PEAK_NITS, _SDR_GAMMA = 203, 1000, 2.4
_KNEE = 0.7  # Light above this share of white is rolled off instead of clipped.
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_LEVELS, _MOST_LIGHT = 1 << 16, 2.0


def to_sdr(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """From (height, width, 3) uint16 BT.2020 RGB to uint8 BT.709."""
    light = _to_light(transfer).take(pixels).reshape(-1, 3)
    if transfer == HLG:  # Scene light becomes display light under a system gamma of 1.2.
        light *= (light @ _BT2020_LUMA)[:, None] ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS)
    light = light @ (_BT2020_TO_BT709.T * ((_LEVELS - 1) / _MOST_LIGHT))
    return _to_code().take(light.clip(0, _LEVELS - 1).astype(np.uint16)).reshape(pixels.shape)


@cache
def _to_light(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    return light.astype(np.float32)


@cache
def _to_code() -> np.ndarray:
    light = np.linspace(0, _MOST_LIGHT, _LEVELS)
    rolled = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh(np.maximum(light - _KNEE, 0) / (1 - _KNEE))
    return np.round(255 * rolled ** (1 / _SDR_GAMMA)).astype(np.uint8)
