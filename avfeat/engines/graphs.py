"""A network as a graph for this processor: converted once, kept on disk, and from then on run without torch."""

from pathlib import Path

from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.engines.graph_files import graph_path, load_graph, save_graph
from avfeat.engines.hardware import Hardware, release_memory
from avfeat.engines.openvino import OpenVinoEngine, configuration, has_bf16, processor
from avfeat.errors import AvfeatError
from avfeat.files import key_of, sha256
from avfeat.observer import note


class Graph:
    """One network at one shape of batch, which has -1 where it varies."""

    def __init__(self, card: BackboneCard, checkpoint: Checkpoint, shape: tuple[int, ...], hardware: Hardware) -> None:
        self.card, self.checkpoint, self.shape, self.hardware = card, checkpoint, shape, hardware
        self.may_use_bf16 = hardware.precision == "auto" and has_bf16() and -1 not in shape
        key = key_of(checkpoint.sha256, card.options, card.input, shape, self.may_use_bf16, processor(), _code(card))
        self.path = graph_path(card.name, key)

    def load(self) -> OpenVinoEngine | None:
        """None unless a whole copy is on disk. Several graphs may be loaded at once."""
        graph = load_graph(self.path, configuration(self.hardware.lanes, self.hardware.cores))
        if graph is None:
            return None
        return OpenVinoEngine(graph.compiled, self.shape, self.hardware.lanes, graph.precision, graph.memory)

    def convert(self) -> OpenVinoEngine:
        """Raises `ConversionError` if OpenVINO cannot run the network faithfully."""
        from avfeat.engines.conversion import convert

        engine = convert(self.card, self.checkpoint.path, self.shape, self.hardware, self.may_use_bf16)
        release_memory()
        try:
            save_graph(self.path, engine.compiled, engine.precision)
        except AvfeatError as error:
            note(f"The converted network is not kept. {error}")
        return engine


def _code(card: BackboneCard) -> list[str]:
    """Hashes of the source that shapes a graph, so that no edit or upgrade can leave a stale one in use."""
    engines = Path(__file__).parent
    shared_layers = [engines.parent / "backbones" / name for name in ("layers.py", "transformer.py", "clip_vit.py")]
    converting = [engines / name for name in ("conversion.py", "exporting.py", "fidelity.py")]
    converting += sorted(engines.glob("rewrites/*.py"))
    return [sha256(path) for path in (card.builder_file(), *shared_layers, *converting)]
