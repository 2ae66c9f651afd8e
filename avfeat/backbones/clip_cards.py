"""Cards for open_clip's models: `clip:MODEL/TAG` from its own tables, and `clip:hf-hub:OWNER/NAME` from the hub."""

from typing import Any

from avfeat.backbones.clip import HUB_PREFIX, hub_config, import_open_clip
from avfeat.cards import BackboneCard, Input, Weights, batch_sizes
from avfeat.errors import UsageError, choose

_WEIGHTS_FILE = "open_clip_model.safetensors"


def make_card(name: str) -> BackboneCard:
    open_clip, model = import_open_clip(), name.removeprefix("clip:")
    if model.startswith(HUB_PREFIX):
        repository = model.removeprefix(HUB_PREFIX)
        config, published = hub_config(model)
        published = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD} | published
        return _card(name, model, config, published, Weights(_WEIGHTS_FILE, hub=repository))
    model, _, tag = model.partition("/")
    if not (config := open_clip.get_model_config(model)):
        raise UsageError(
            f"open_clip has no model {model!r}. Write clip:MODEL/TAG, such as clip:ViT-L-14/openai, "
            "or clip:hf-hub:OWNER/NAME."
        )
    choose(f"{model} tag", tag, open_clip.list_pretrained_tags_by_model(model))
    published = open_clip.get_pretrained_cfg(model, tag)
    repository, _, file = published.get("hf_hub", "").rpartition("/")
    if repository:
        weights = Weights(file or _WEIGHTS_FILE, hub=repository)
    else:
        weights = Weights(published["url"].rpartition("/")[2], url=published["url"])
    return _card(name, model, config, published, weights)


def _card(name: str, model: str, config: dict[str, Any], published: dict[str, Any], weights: Weights) -> BackboneCard:
    size, fit = config["vision_cfg"].get("image_size", 224), published.get("resize_mode", "shortest")
    if not isinstance(size, int) or fit not in ("shortest", "squash"):
        raise UsageError(f"{name} pads its pictures or takes oblong ones, which avfeat does not make. Choose another.")
    # Stores of `clip:MODEL/TAG` have always been scaled by the bicubic filter.
    bilinear = model.startswith(HUB_PREFIX) and published.get("interpolation") == "bilinear"
    gflop = _gflop(config["vision_cfg"], size)
    return BackboneCard(
        name=name,
        builder="avfeat.backbones.clip",
        width=config["embed_dim"],
        weights=weights,
        input=Input("midpoint", size, size, squash=fit == "squash", filter="bilinear" if bilinear else "bicubic"),
        options={
            "model": model,
            "quick_gelu": bool(published.get("quick_gelu") or config.get("quick_gelu")),
            "mean": list(published["mean"]),
            "std": list(published["std"]),
        },
        summary=f"{model}, through open_clip",
        licence="see its publisher",
        gflop=gflop,
        **batch_sizes(gflop),
    )


def _gflop(vision: dict[str, Any], size: int) -> float:
    """A vision transformer's cost for one picture. Other kinds of tower are taken to cost as much as ViT-B/16."""
    layers, width, patch = vision.get("layers"), vision.get("width"), vision.get("patch_size")
    if not (isinstance(layers, int) and width and patch):
        layers, width, patch = 12, 768, 16
    return round(24 * layers * width**2 * ((size // patch) ** 2 + 1) / 1e9, 1)
