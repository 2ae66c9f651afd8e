"""Where each picture model draws its lines.

`match` balances present and absent prompts in benchmarks/finding.py's tuning part. The others are quantiles over
MSR-VTT's clips: 94 to 97% for `title`, 98% for `blank`, and 99% for `pattern` and `alike`.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Calibration:
    hub_weight: float  # the share of a clip's likeness to the bank that is subtracted
    # The rest are in units of the model's cosines.
    match: float  # the margin at which a prompt scores 0.5
    title: float  # above this, a frame begins to count as a title card
    blank: float  # and as blank
    pattern: float  # and as a test pattern
    alike: float  # the cosine between two pictures at which --like scores 0.5


_VIT_B_32 = Calibration(hub_weight=0.75, match=-0.018, title=0.006, blank=-0.022, pattern=0.015, alike=0.76)
_SIGLIP = Calibration(hub_weight=0.75, match=-0.054, title=-0.005, blank=-0.024, pattern=0.003, alike=0.74)
_MEASURED = {
    "clip": _VIT_B_32,
    "clip:ViT-B-32/openai": _VIT_B_32,
    "clip:ViT-B-16/openai": replace(_VIT_B_32, title=0.007, pattern=0.012, alike=0.78),
    "hf:google/siglip-base-patch16-224": _SIGLIP,
}
# Models differ in the level of their cosines. Subtracting the whole likeness to the bank cancels most of that.
_OTHER_CLIP = replace(_VIT_B_32, hub_weight=1.0, match=-0.11)
_OTHER_SIGLIP = replace(_SIGLIP, hub_weight=1.0, match=-0.091)


def calibration_for(feature: str) -> Calibration:
    return _MEASURED.get(feature, _OTHER_SIGLIP if "siglip" in feature.lower() else _OTHER_CLIP)
