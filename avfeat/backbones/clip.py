"""CLIP (Radford et al., 2021), through open_clip: the projected embedding of one frame, and of text."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from avfeat.backbones.weights import no_hub_telemetry
from avfeat.cards import BackboneCard, Input, Weights
from avfeat.errors import UsageError, choose

if TYPE_CHECKING:
    from torch import nn


def build(card: BackboneCard, weights: Path) -> "nn.Module":
    from torch import nn

    from avfeat.backbones.layers import Pixels

    pixels = Pixels(card.options["mean"], card.options["std"])
    return nn.Sequential(pixels, nn.Flatten(1, 2), _model(card, weights).visual).eval()


class TextEncoder:
    def __init__(self, card: BackboneCard, weights: Path) -> None:
        import open_clip

        self.model, self.tokenize = _model(card, weights), open_clip.get_tokenizer(card.options["model"])

    def embed(self, texts: list[str]) -> np.ndarray:
        """(texts, width): in the same space as the pictures' features."""
        return self.model.encode_text(self.tokenize(texts)).numpy()

    def states(self, texts: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each text, its tokens after the last LayerNorm, unprojected and unpadded; and its embedding."""
        model, tokens = self.model, self.tokenize(texts)
        lengths = tokens.argmax(-1) + 1  # The end of text has the highest number.
        size = int(lengths.max())
        x = model.token_embedding(tokens[:, :size]) + model.positional_embedding[:size]
        x = model.ln_final(model.transformer(x, attn_mask=model.attn_mask[:size, :size]))
        return [
            (row[:n].numpy(), (row[n - 1] @ model.text_projection).numpy()) for row, n in zip(x, lengths, strict=True)
        ]


def open_clip_card(default: BackboneCard, name: str) -> BackboneCard:
    """The card for `clip:MODEL/TAG`, from open_clip's own tables."""
    no_hub_telemetry()
    import open_clip

    model, _, tag = name.removeprefix("clip:").partition("/")
    if not (config := open_clip.get_model_config(model)):
        raise UsageError(f"open_clip has no model {model!r}. Write clip:MODEL/TAG, such as clip:ViT-L-14/openai.")
    published = open_clip.get_pretrained_cfg(
        model, choose(f"{model} tag", tag, open_clip.list_pretrained_tags_by_model(model))
    )
    size, fit = config["vision_cfg"]["image_size"], published.get("resize_mode", "shortest")
    if not isinstance(size, int) or fit not in ("shortest", "squash"):
        raise UsageError(f"{name} pads its pictures or takes oblong ones, which avfeat does not make. Choose another.")
    hub, _, file = published.get("hf_hub", "").rpartition("/")
    url = published.get("url", "")
    weights = (
        Weights(file or "open_clip_model.safetensors", hub=hub) if hub else Weights(url.rpartition("/")[2], url=url)
    )
    options = {
        "model": model,
        "quick_gelu": bool(published.get("quick_gelu") or config.get("quick_gelu")),
        "mean": list(published["mean"]),
        "std": list(published["std"]),
    }
    rule = Input("midpoint", size, size, squash=fit == "squash")
    return msgspec.structs.replace(
        default,
        name=name,
        width=config["embed_dim"],
        weights=weights,
        input=rule,
        options=options,
        licence="see its publisher",
    )


def _model(card: BackboneCard, weights: Path) -> Any:
    no_hub_telemetry()
    import open_clip

    from avfeat.backbones.loading import load_whole, read_state

    state = read_state(card, weights, "state_dict")
    config = open_clip.get_model_config(card.options["model"]) | {"quick_gelu": card.options["quick_gelu"]}
    kind = open_clip.CLIP
    if config.pop("custom_text", False) or "hf_model_name" in config["text_cfg"]:
        kind = open_clip.CoCa if "multimodal_cfg" in config else open_clip.CustomTextCLIP
        state = open_clip.model.convert_to_custom_text_state_dict(state)
        if "hf_model_name" in config["text_cfg"]:
            config["text_cfg"]["hf_model_pretrained"] = False
    spare = ("input_resolution", "context_length", "vocab_size", "text.transformer.embeddings.position_ids")
    return load_whole(card, weights, lambda: kind(**config), state, spare)
