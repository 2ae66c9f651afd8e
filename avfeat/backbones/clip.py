"""CLIP (Radford et al., 2021) and the other models of open_clip: the projected embedding of one frame, and of text."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor, nn

from avfeat.backbones import clip_vit
from avfeat.backbones.downloads import fetch_configuration, prepare_hub
from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import load_whole, read_state, refuse_remote_code
from avfeat.backbones.towers import TextTower
from avfeat.backbones.weights import weights_folder
from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError
from avfeat.files import read_json

HUB_PREFIX, HUB_CONFIG = "hf-hub:", "open_clip_config.json"
_UNUSED_TENSORS = ("input_resolution", "context_length", "vocab_size", "text.transformer.embeddings.position_ids")


def build(card: BackboneCard, weights: Path) -> nn.Module:
    pixels = Pixels(card.options["mean"], card.options["std"])
    is_plain = card.options["model"] in clip_vit.SIZES
    tower = clip_vit.picture_tower(card, weights) if is_plain else _model(card, weights).visual
    return nn.Sequential(pixels, nn.Flatten(1, 2), tower).eval()


def build_text(card: BackboneCard, weights: Path) -> TextTower:
    open_clip, model, name = import_open_clip(), _model(card, weights), card.options["model"]
    if name.startswith(HUB_PREFIX):
        refuse_remote_code()
        name = f"local-dir:{weights_folder(f'clip:{name}')}"
    theirs = open_clip.get_tokenizer(name)
    is_clips_own = isinstance(theirs, open_clip.SimpleTokenizer)
    portable = _byte_pair_tokenizer(theirs) if is_clips_own else _hub_tokenizer(theirs)
    vocabulary = portable.get_vocab_size() if portable else getattr(theirs, "vocab_size", 0)
    if is_clips_own and _is_causal(model):

        def unpadded(text: str) -> list[int]:
            tokens = theirs([text])[0]
            return tokens[: tokens.argmax() + 1].tolist()  # The end of text has the highest number.

        return TextTower(CausalText(model), unpadded, portable, vocabulary, fixes_text=True)
    padding = int(theirs([""])[0, -1])
    if portable:
        portable.enable_padding(length=theirs.context_length, pad_id=padding)
    return TextTower(
        PaddedText(model), lambda text: theirs([text])[0].tolist(), portable, vocabulary, padding, fixes_text=True
    )


class CausalText(nn.Module):
    """The original text tower. No token sees those after it, so the padding need not be computed."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.token_embedding, self.positions = model.token_embedding, model.positional_embedding
        self.transformer, self.ln_final, self.projection = model.transformer, model.ln_final, model.text_projection
        self.register_buffer("mask", model.attn_mask)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        size = tokens.shape[1]
        x = self.token_embedding(tokens) + self.positions[:size]
        states = self.ln_final(self.transformer(x, attn_mask=self.get_buffer("mask")[:size, :size]))
        return states, states[:, -1] @ self.projection


class PaddedText(nn.Module):
    """Any other text tower, run as open_clip runs it. Without a final LayerNorm, its one state is the embedding."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        del model.visual
        self.model = model

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        states: list[Tensor] = []
        last_norm = getattr(getattr(self.model, "text", self.model), "ln_final", None) or nn.Identity()
        with last_norm.register_forward_hook(lambda module, inputs, output: states.append(output)):
            embeddings = self.model.encode_text(tokens)
        return states[0] if states and states[0].ndim == 3 else embeddings[:, None], embeddings


def import_open_clip() -> Any:
    prepare_hub()
    import open_clip

    return open_clip


def hub_config(model: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The network's and the preprocessing's settings for `hf-hub:OWNER/NAME`."""
    path = weights_folder(f"clip:{model}") / HUB_CONFIG
    fetch_configuration(model.removeprefix(HUB_PREFIX), HUB_CONFIG, path.parent)
    published = read_json(path, dict[str, Any])
    config = published.get("model_cfg", {})
    if not {"embed_dim", "vision_cfg", "text_cfg"} <= config.keys():
        raise AvfeatError(f"{path} does not describe an image-text model. Choose another.")
    if "trust_remote_code" in str(config):
        raise AvfeatError(f"{model} needs its publisher's own code, which avfeat never runs. Choose another.")
    return config, published.get("preprocess_cfg", {})


def _model(card: BackboneCard, weights: Path) -> Any:
    open_clip, name = import_open_clip(), card.options["model"]
    state = read_state(card, weights, "state_dict")
    config = hub_config(name)[0] if name.startswith(HUB_PREFIX) else open_clip.get_model_config(name)
    config["quick_gelu"] = card.options["quick_gelu"]
    if "timm_model_name" in config["vision_cfg"]:
        config["vision_cfg"]["timm_model_pretrained"] = False  # The checkpoint holds both towers.
    from_transformers = "hf_model_name" in config["text_cfg"]
    if from_transformers:
        refuse_remote_code()
        config["text_cfg"]["hf_model_pretrained"] = False
    kind = open_clip.CLIP
    if config.pop("custom_text", False) or from_transformers:
        kind = open_clip.CoCa if "multimodal_cfg" in config else open_clip.CustomTextCLIP
        state = open_clip.model.convert_to_custom_text_state_dict(state)
    return load_whole(card, weights, lambda: kind(**config), state, _UNUSED_TENSORS)


def _is_causal(model: Any) -> bool:
    return (
        getattr(model, "attn_mask", None) is not None
        and model.text_pool_type == "argmax"
        and isinstance(model.text_projection, torch.Tensor)
    )


def _byte_pair_tokenizer(theirs: Any) -> Tokenizer:
    """open_clip's own vocabulary and merges, in the `tokenizers` library."""
    tokenizer = Tokenizer(models.BPE(theirs.encoder, list(theirs.bpe_ranks), end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence(_cleaning(theirs))
    words = pre_tokenizers.Split(Regex(f"(?i){theirs.pat.pattern}"), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    ends = [("start", theirs.sot_token_id), ("end", theirs.eot_token_id)]
    tokenizer.post_processor = processors.TemplateProcessing(single="start $A end", special_tokens=ends)
    tokenizer.enable_truncation(theirs.context_length)
    return tokenizer


def _hub_tokenizer(theirs: Any) -> Tokenizer | None:
    backend = getattr(getattr(theirs, "tokenizer", None), "backend_tokenizer", None)
    if backend is None:
        return None
    tokenizer = Tokenizer.from_str(backend.to_str())
    steps = _cleaning(theirs)
    if tokenizer.normalizer:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.enable_truncation(theirs.context_length)
    return tokenizer


def _cleaning(theirs: Any) -> list[Any]:
    """The steps of open_clip's text cleaning after ftfy, found by trying it."""
    cleaned = theirs.clean_fn("A_b!")
    steps: list[Any] = []
    if "_" not in cleaned:
        steps.append(normalizers.Replace("_", " "))
    if "!" not in cleaned:
        steps.append(normalizers.Replace(Regex(r"[!-/:-@\[-`{-~]"), ""))  # ASCII's punctuation
    if "A" not in cleaned:
        steps.append(normalizers.Lowercase())
    return [*steps, normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
