"""Converting a Whisper checkpoint for CTranslate2, once. Only this step needs torch."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from avfeat.backbones.weights import find_checkpoint
from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of
from avfeat.observer import note

_COPIED_FILES = ["tokenizer.json", "preprocessor_config.json"]


def converted_folder(card: BackboneCard, weights: Path) -> Path:
    key = key_of(find_checkpoint(card, weights).sha256, card.options["model"], version("ctranslate2"))
    folder = cache_dir() / "graphs" / f"words-{key}"
    if not (folder / "model.bin").exists():
        note(f"Converting the decoder of {card.options['model']}, once")
        try:
            _convert(card, weights, folder)
        except OSError as error:
            raise AvfeatError(f"Cannot convert {weights} into {folder}: {error.strerror or error}.") from error
    return folder


def _convert(card: BackboneCard, weights: Path, folder: Path) -> None:
    from avfeat.backbones.hub import load_pretrained, model_folder, quiet_transformers

    settings = model_folder(card.options["model"])
    with quiet_transformers() as transformers:
        from ctranslate2.converters import TransformersConverter

        config = transformers.AutoConfig.from_pretrained(settings, trust_remote_code=False)
        if config.model_type != "whisper":
            raise AvfeatError(f"{card.options['model']} is not a Whisper model. Try words:openai/whisper-small.")

        class Converter(TransformersConverter):
            def load_model(self, model_class: Any, *args: Any, **kwargs: Any) -> Any:
                model = load_pretrained(model_class, config, card, weights)
                model.generation_config = transformers.GenerationConfig.from_pretrained(settings)
                return model

        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".words-", dir=folder.parent) as temporary:
            made = Path(temporary) / "model"
            Converter(str(settings), copy_files=_COPIED_FILES).convert(str(made), quantization="int8")
            try:
                made.rename(folder)
            except OSError:
                if not (folder / "model.bin").exists():  # Otherwise another process has finished first.
                    raise
