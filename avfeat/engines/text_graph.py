"""Running a text tower: as an OpenVINO graph that is converted once and then needs no torch, or else in torch."""

import html
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tokenizers import Tokenizer

from avfeat.backbones.towers import TextTower
from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.engines.fidelity import LEAST_COSINE
from avfeat.engines.graph_files import graph_path, load_graph, save_graph
from avfeat.engines.openvino import ConversionError, core, has_openvino, processor
from avfeat.errors import AvfeatError
from avfeat.files import key_of, sha256, write_bytes
from avfeat.observer import note

Run = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
_CONFIG = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
# A converted tower is kept only if it agrees with the publisher's on these, which differ in length and in script.
_TRIALS = [
    "a photo of a dog",
    "The  Chef's 2 KNIVES, on a well_worn board!",
    "café über niño, собака, 犬 🙂",
    "sky",
    "far too many words " * 200,
]


@dataclass(frozen=True)
class TextEngine:
    tokenize: Callable[[str], list[int]]
    run: Run  # from (batch, tokens) int64 to (batch, tokens, state width) and (batch, width)
    vocabulary: int
    padding: int | None


class _Facts(msgspec.Struct):
    """What is saved beside a graph."""

    tokenizer: msgspec.Raw
    vocabulary: int
    padding: int | None
    fixes_text: bool


def load_text_engine(card: BackboneCard, checkpoint: Checkpoint) -> TextEngine:
    if not has_openvino():
        return _eager_engine(card.module().build_text(card, checkpoint.path))
    path = _graph_path(card, checkpoint)
    with suppress(OSError, ValueError):  # absent or damaged, so it is made again
        facts = msgspec.json.decode(path.with_suffix(".json").read_bytes(), type=_Facts)
        if graph := load_graph(path, _CONFIG):
            return _graph_engine(graph.compiled, facts, keep_alive=graph.memory)
    tower = card.module().build_text(card, checkpoint.path)
    note(f"Converting the {card.name} text encoder for this processor, once")
    try:
        return _convert(tower, path)
    except ConversionError as error:
        note(f"OpenVINO cannot run the {card.name} text encoder ({error}), so it runs in torch, which starts slowly.")
        return _eager_engine(tower)


def _graph_path(card: BackboneCard, checkpoint: Checkpoint) -> Path:
    code = [sha256(card.builder_file()), sha256(Path(__file__)), sha256(Path(__file__).with_name("exporting.py"))]
    return graph_path(card.name, "text-" + key_of(checkpoint.sha256, card.options, processor(), code))


def _graph_engine(compiled: Any, facts: _Facts, keep_alive: object = None) -> TextEngine:
    tokenizer, request = Tokenizer.from_buffer(bytes(facts.tokenizer)), compiled.create_infer_request()
    one_at_a_time = threading.Lock()

    def tokenize(text: str) -> list[int]:
        return tokenizer.encode(_repaired(text) if facts.fixes_text else text).ids

    def run(tokens: np.ndarray, _constants: object = keep_alive) -> tuple[np.ndarray, np.ndarray]:
        batches = [tokens] if facts.padding is None else np.split(tokens, len(tokens))
        with one_at_a_time:
            outputs = [request.infer([batch]) for batch in batches]
        return np.concatenate([each[0] for each in outputs]), np.concatenate([each[1] for each in outputs])

    return TextEngine(tokenize, run, facts.vocabulary, facts.padding)


def _eager_engine(tower: TextTower) -> TextEngine:
    import torch

    def run(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad():
            states, embeddings = tower.network(torch.from_numpy(tokens))
        return states.numpy(), embeddings.numpy()

    return TextEngine(tower.tokenize, run, tower.vocabulary, tower.padding)


def _convert(tower: TextTower, path: Path) -> TextEngine:
    import torch

    from avfeat.engines.exporting import to_openvino

    if not tower.portable_tokenizer:
        raise ConversionError("its tokenizer has no portable form")
    facts = _Facts(msgspec.Raw(tower.portable_tokenizer.to_str()), tower.vocabulary, tower.padding, tower.fixes_text)
    example, shape = torch.tensor([tower.tokenize(_TRIALS[0])] * 2), [-1, -1]
    if tower.padding is not None:
        # One text at a time: with a varying batch, OpenVINO mistakes SigLIP's 64 tokens for its heads' 64 numbers.
        example, shape = example[:1], [1, example.shape[1]]
    try:
        compiled = core().compile_model(to_openvino(tower.network, example, shape), "CPU", _CONFIG)
        engine = _graph_engine(compiled, facts)
        _check(engine, _eager_engine(tower))
    except Exception as error:  # The converter has no one type of error.
        raise ConversionError(str(error).strip().splitlines()[-1]) from error
    try:
        write_bytes(path.with_suffix(".json"), msgspec.json.encode(facts))
        save_graph(path, compiled)
    except AvfeatError as error:
        note(f"The graph is not kept. {error}")
    return engine


def _check(converted: TextEngine, reference: TextEngine) -> None:
    for text in _TRIALS:
        tokens = reference.tokenize(text)
        if converted.tokenize(text) != tokens:
            raise ConversionError("its tokens differ from the publisher's")
        found, expected = (engine.run(np.array([tokens], np.int64))[1][0] for engine in (converted, reference))
        if not found @ expected >= LEAST_COSINE * np.linalg.norm(found) * np.linalg.norm(expected):
            raise ConversionError("its results differ from torch's")


def _repaired(text: str) -> str:
    """Straight quotes, plain letters for ligatures, and no HTML entities, as in open_clip's training."""
    if text.isascii() and text.isprintable() and "&" not in text:  # nothing to repair, and ftfy is slow to import
        return text
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))
