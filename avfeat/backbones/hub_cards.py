"""Cards for `hf:OWNER/NAME`, from the model's published configuration and preprocessing."""

from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from avfeat.backbones.hub import (
    LOCAL_ONLY,
    ImageEmbedding,
    has_text_tower,
    model_folder,
    quiet_transformers,
    read_config,
)
from avfeat.cards import BackboneCard, Input, Weights, batch_sizes
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import read_json

Filter = Literal["bicubic", "bilinear"]
_MOST_DIFFERENCE = 3.0  # from the publisher's processor, in levels of 255, on average


def make_card(name: str) -> BackboneCard:
    repository = name.removeprefix("hf:")
    folder = model_folder(repository)
    if (folder / "open_clip_config.json").exists() and "model_type" not in read_json(folder / "config.json", dict):
        raise UsageError(f"{repository} is an open_clip model. Write clip:hf-hub:{repository}.")
    try:
        config = read_config(folder)
        with quiet_transformers() as transformers:
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL_ONLY)
            with torch.device("meta"):  # shapes without values, so no weights are needed
                model = transformers.AutoModel.from_config(config, dtype="float32", trust_remote_code=False)
        rule, scaling = _preprocessing(processor)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            embedding = ImageEmbedding(model.eval())(torch.empty(1, 3, rule.crop, rule.crop, device="meta"))
    except Exception as error:  # transformers has no one type of error.
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        if "trust_remote_code" in str(error):
            reason = "it needs its publisher's own code, which avfeat never runs"
        raise AvfeatError(f"{name} is not an image model that avfeat can run ({reason}). Choose another.") from error
    if _difference(processor, rule, scaling) > _MOST_DIFFERENCE:
        raise AvfeatError(
            f"{name} does more to a picture than scale, crop and normalise it, which avfeat cannot. Choose another."
        )
    gflop = max(round(counter.get_total_flops() / 1e9, 1), 0.1)
    return BackboneCard(
        name=name,
        builder="avfeat.backbones.hub",
        width=embedding.shape[1],
        weights=Weights("model.safetensors", hub=repository),
        input=rule,
        options={"repository": repository, **scaling},
        summary=f"{type(model).__name__}, through transformers",
        licence="see its publisher",
        text=has_text_tower(model),
        gflop=gflop,
        **batch_sizes(gflop),
    )


def _preprocessing(processor: Any) -> tuple[Input, dict[str, Any]]:
    """The processor's settings as an input rule, and as the arguments of `Pixels`."""
    if timm := getattr(processor, "data_config", None):
        crop, filter = timm["input_size"][-1], _filter(timm["interpolation"] == "bilinear")
        squash = timm.get("crop_mode") == "squash"
        rule = Input("midpoint", int(crop / timm["crop_pct"]), crop, squash=squash, filter=filter)
        return rule, {"mean": list(timm["mean"]), "std": list(timm["std"]), "white": 255}
    if not getattr(processor, "size", None):
        raise ValueError("its pictures have no fixed size")
    size, filter = processor.size, _filter(int(processor.resample) == Image.Resampling.BILINEAR)
    short_side, squash = size.get("shortest_edge") or size["height"], not size.get("shortest_edge")
    crop = processor.crop_size["height"] if getattr(processor, "do_center_crop", False) else short_side
    if fraction := getattr(processor, "crop_pct", None):  # ConvNeXt's and ResNet's rule
        if crop < 384:
            short_side = int(crop / fraction)
        else:
            squash = True
    scaling = {"mean": [0.0] * 3, "std": [1.0] * 3, "white": 1}
    if getattr(processor, "do_rescale", False):
        scaling["white"] = round(1 / processor.rescale_factor, 4)
    if getattr(processor, "do_normalize", False):
        scaling |= {"mean": list(processor.image_mean), "std": list(processor.image_std)}
    return Input("midpoint", short_side, crop, squash=squash, filter=filter), scaling


def _filter(bilinear: bool) -> Filter:
    return "bilinear" if bilinear else "bicubic"


def _difference(processor: Any, rule: Input, scaling: dict[str, Any]) -> float:
    """How far our reading of the settings is from what the processor does to a smooth, oblong picture."""
    coarse = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    picture = Image.fromarray(coarse).resize((960, 540), Image.Resampling.BILINEAR)
    theirs = processor(images=picture, return_tensors="pt")["pixel_values"][0].numpy()
    if theirs.shape != (3, rule.crop, rule.crop):
        return np.inf
    size = rule.resize.scaled_size(*picture.size)
    left, top = rule.resize.crop_corner(*size)
    ours = np.asarray(picture.resize(size).crop((left, top, left + rule.crop, top + rule.crop)))
    their_levels = (theirs.transpose(1, 2, 0) * scaling["std"] + scaling["mean"]) * scaling["white"]
    return float(np.abs(their_levels - ours).mean())
