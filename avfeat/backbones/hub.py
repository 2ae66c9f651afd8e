"""Image models from the Hugging Face hub, through transformers: the embedding of one frame, and of text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor, nn

from avfeat.backbones.downloads import fetch_configuration, prepare_hub
from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import read_state, wrong_checkpoint
from avfeat.backbones.towers import TextTower
from avfeat.backbones.weights import weights_folder
from avfeat.cards import BackboneCard
from avfeat.errors import some

LOCAL_ONLY = {"local_files_only": True, "trust_remote_code": False}


class ImageEmbedding(nn.Module):
    """The projected embedding of an image-text model; otherwise the pooled output, or else the class token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        run = self.model.get_image_features if has_text_tower(self.model) else self.model
        output = run(pixel_values=pixels)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        if output.last_hidden_state.ndim == 4:  # a convolutional map, (batch, channels, height, width)
            return output.last_hidden_state.mean((2, 3))
        return output.last_hidden_state[:, 0]


class TextEmbedding(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model.get_text_features(input_ids=tokens)
        return output.last_hidden_state, output.pooler_output


def build(card: BackboneCard, weights: Path) -> nn.Module:
    pixels = Pixels(card.options["mean"], card.options["std"], card.options["white"])
    return nn.Sequential(pixels, nn.Flatten(1, 2), ImageEmbedding(_model(card, weights))).eval()


def build_text(card: BackboneCard, weights: Path) -> TextTower:
    model, folder = _model(card, weights), model_folder(card.options["repository"])
    with quiet_transformers() as transformers:
        theirs = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL_ONLY)
    length = min(model.config.text_config.max_position_embeddings, theirs.model_max_length)
    padded = model.config.model_type.startswith("siglip")  # It reads the last position, and was trained with no mask.
    if backend := getattr(theirs, "backend_tokenizer", None):
        portable = Tokenizer.from_str(backend.to_str())
    elif (folder / "tokenizer.json").exists():
        portable = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        portable = None
    if portable:
        portable.enable_truncation(length)
        portable.no_padding()
        if padded:
            portable.enable_padding(length=length, pad_id=theirs.pad_token_id)

    def tokenize(text: str) -> list[int]:
        return theirs(text, padding="max_length" if padded else False, truncation=True, max_length=length).input_ids

    return TextTower(TextEmbedding(model), tokenize, portable, len(theirs), theirs.pad_token_id if padded else None)


def has_text_tower(model: Any) -> bool:
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def model_folder(repository: str) -> Path:
    """Where the model's configuration, preprocessing and tokenizer are, once they have been fetched."""
    folder = weights_folder(f"hf:{repository}")
    fetch_configuration(repository, "config.json", folder)
    return folder


def read_config(folder: Path) -> Any:
    with quiet_transformers() as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL_ONLY)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder would otherwise hide most of each frame, at random.
        config.mask_ratio = 0.0
    return config


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Yields the library, without its progress bars and its reports of unused tensors."""
    prepare_hub()
    import transformers
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_pretrained(model_class: Any, config: Any, card: BackboneCard, weights: Path) -> Any:
    """A transformers model with every one of its tensors from `weights`. Left alone, it fills gaps at random."""
    with quiet_transformers():
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=read_state(card, weights),
            dtype="float32",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    absent = {*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}
    if pooler := {name for name in absent if name.startswith("pooler.")}:  # A classifier has none.
        model.pooler = None
    if absent := {name for name in absent - pooler if not name.endswith(("mask_token", "num_batches_tracked"))}:
        raise wrong_checkpoint(card, weights, f"it lacks {some(sorted(absent), 3)}, in the right shape")
    return model.eval().requires_grad_(False)


def _model(card: BackboneCard, weights: Path) -> Any:
    config = read_config(model_folder(card.options["repository"]))
    with quiet_transformers() as transformers:
        model = load_pretrained(transformers.MODEL_MAPPING[type(config)], config, card, weights)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.loss_type = "ForCausalLM"  # unused, but tracing reads it, and an unset one prints a warning
    return model
