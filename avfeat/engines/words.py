"""Running Whisper for the `words` track: its encoder as any other network, and its decoder in CTranslate2.

CTranslate2 has an encoder too, but it takes three times as long.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from msgspec import structs

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.downloads import fetch_configuration
from avfeat.backbones.weights import find_checkpoint, weights_folder
from avfeat.backbones.words import RATE, WordsBuilder
from avfeat.backbones.words.conversion import converted_folder
from avfeat.backbones.words.recogniser import Recogniser
from avfeat.cards import BackboneCard
from avfeat.engines.choice import load_engine
from avfeat.engines.hardware import Hardware
from avfeat.media.chunks import Samples
from avfeat.store import Events


class WordsExtractor:
    precision = "int8"  # the decoder's, which is the coarser

    def __init__(self, card: BackboneCard, weights: Path, hardware: Hardware, lanes: int) -> None:
        """`lanes` is how many windows are worked on at once."""
        folder = converted_folder(card, weights)
        encoder = load_engine(_encoder_card(card), find_checkpoint(card, weights), hardware, clip_seconds=None)
        self.recogniser = Recogniser(encoder.run, folder, card.options["beams"], lanes, hardware.cores // lanes)

    def start(self) -> WordsBuilder:
        return WordsBuilder(self.recogniser)


def load(card: BackboneCard, weights: Path, hardware: Hardware) -> WordsExtractor:
    cpu = Hardware(["cpu"], hardware.cores, hardware.precision)
    return WordsExtractor(card, weights, cpu, cpu.lanes)


def transcribe(samples: np.ndarray, offset: float = 0.0, cores: int = 2) -> Events:
    """The words in a short stretch of mono sound at 16 kHz that begins at `offset` seconds. Whisper stays loaded."""
    builder = _default_extractor(cores).start()
    builder.feed(Samples(offset, RATE, samples))
    return builder.finish(offset + len(samples) / RATE)


@cache
def _default_extractor(cores: int) -> WordsExtractor:
    card = backbone_card("words")
    return WordsExtractor(card, find_checkpoint(card).path, Hardware(["cpu"], cores), lanes=1)


def _encoder_card(words: BackboneCard) -> BackboneCard:
    """The `whisper` feature's card, at the size of the Whisper that `words` names."""
    tiny, repository = backbone_card("whisper"), words.options["model"]
    folder = weights_folder(f"hf:{repository}")
    fetch_configuration(repository, "config.json", folder)
    config = json.loads((folder / "config.json").read_bytes())
    options = {name: config[name] for name in tiny.options}
    return structs.replace(tiny, name=words.name, weights=words.weights, width=options["d_model"], options=options)
