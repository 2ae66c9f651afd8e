"""Where each picture model draws its lines. docs/finding.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """All in units of the model's cosines."""

    hub_weight: float  # the share of a clip's likeness to the bank that is subtracted
    match: float  # the margin at which a prompt scores 0.5
    title: float  # above this, a frame begins to count as a title card
    blank: float  # and as blank
    pattern: float  # and as a test pattern
    alike: float  # the cosine between two pictures at which --like scores 0.5


_DEFAULT = Calibration(hub_weight=0.75, match=-0.018, title=0.006, blank=-0.022, pattern=0.015, alike=0.76)
_MEASURED = {"clip": _DEFAULT}


def calibration_for(feature: str) -> Calibration:
    return _MEASURED.get(feature, _DEFAULT)
