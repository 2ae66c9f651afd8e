import weakref
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines import choice
from avfeat.engines.eager import EagerEngine
from avfeat.engines.fidelity import is_faithful
from avfeat.engines.graphs import Graph
from avfeat.engines.hardware import Hardware
from avfeat.engines.openvino import OpenVinoEngine, has_bf16
from tests.helpers import run

CPU = Hardware(["cpu"], 2)
WIDE = """
import torch
from avfeat.backbones.loading import load_whole, read_state

class Wide(torch.nn.Linear):
    def forward(self, frames):
        return super().forward(frames.flatten(1).float())

def build(card, weights):
    return load_whole(card, weights, lambda: Wide(3072, 1024), read_state(card, weights))
"""


@pytest.fixture
def own_cache(tmp_path, toys, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def wide_card(folder, toys, bias=0.0):
    """A network of one large layer, from a clip's four small frames."""
    torch.manual_seed(0)
    (folder / "wide.py").write_text(WIDE)
    save_file({"weight": torch.randn(1024, 3072), "bias": torch.full([1024], bias)}, folder / "wide.safetensors")
    card = backbone_card(toys.split(",")[0])
    card = msgspec.structs.replace(card, name="wide", builder=str(folder / "wide.py"), width=1024)
    return card, find_checkpoint(card, folder / "wide.safetensors")


def test_even_the_shortest_first_job_leaves_a_graph_and_says_so_once(tmp_path, own_cache, footage, toys, capsys):
    for turn, conversions in enumerate((2, 0)):
        avfeat.extract(footage / "a" / f"{2 * turn}.mp4", tmp_path / "store", features=toys, device="cpu")
        said = capsys.readouterr().err
        assert (said.count("Converting"), "avfeat weights" in said) == (conversions, False)
    assert len(list(own_cache.glob("graphs/*.graph"))) == 2


def test_a_first_command_ends_with_no_report_from_a_library(tmp_path, own_cache, footage, toys):
    result = run("extract", footage / "a" / "0.mp4", "-o", tmp_path / "store", "--features", toys, "--device", "cpu")
    assert (result.returncode, result.stderr.count("Converting"), "leaked" in result.stderr) == (0, 2, False)


def test_without_openvino_torch_serves(toys, monkeypatch):
    monkeypatch.setattr(choice, "has_openvino", lambda: False)
    card = backbone_card(toys.split(",")[0])
    assert isinstance(choice.load_engine(card, find_checkpoint(card), CPU, 2), EagerEngine)


def test_no_graph_is_held_while_another_converts(own_cache, toys, monkeypatch):
    networks = {card.name: (card, find_checkpoint(card)) for card in map(backbone_card, toys.split(","))}
    made, held, convert = weakref.WeakSet(), [], Graph.convert

    def watched(graph):
        held.append(len(made))
        made.add(engine := convert(graph))
        return engine

    monkeypatch.setattr(Graph, "convert", watched)
    assert {type(engine) for engine in choice.load_engines(networks, CPU, 2).values()} == {OpenVinoEngine}
    assert held == [0, 0]


@pytest.mark.parametrize("damage", ["zeros in the middle", "one bit", "cut short", "emptied"])
def test_a_damaged_graph_is_noticed_and_converted_again(tmp_path, own_cache, toys, damage):
    network = wide_card(tmp_path, toys)
    frames = [np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)]
    expected = choice.load_engine(*network, CPU, 2).run(frames)
    (path,) = own_cache.glob("graphs/*")
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    if damage == "zeros in the middle":
        data[middle : middle + 2**20] = bytes(2**20)
    elif damage == "one bit":
        data[middle] ^= 64
    else:
        del data[middle if damage == "cut short" else 0 :]
    path.write_bytes(data)

    def complaints():
        return [each.state for each in avfeat.doctor() if str(path) in each.detail]

    assert complaints() == ["problem"]
    np.testing.assert_array_equal(choice.load_engine(*network, CPU, 2).run(frames), expected)
    assert complaints() == []


@pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")
@pytest.mark.parametrize(
    ("bias", "asked", "used"),
    [(0.0, "auto", "bf16"), (0.0, "fp32", "fp32"), (3e6, "auto", "fp32")],  # In bf16, that bias drowns the input.
)
def test_bf16_is_used_only_if_these_weights_bear_it(tmp_path, own_cache, toys, bias, asked, used):
    network = wide_card(tmp_path, toys, bias)
    for _ in ("converted", "loaded"):
        assert choice.load_engine(*network, Hardware(["cpu"], 2, asked), 2).precision == used


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_costs_only_the_saved_graph(tmp_path, own_cache, toys, monkeypatch, capsys):
    network, usual_open = wide_card(tmp_path, toys), Path.open

    def open_full(path, mode="r", *more, **options):
        return usual_open(Path("/dev/full") if mode == "w+b" else path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", open_full)
    assert isinstance(choice.load_engine(*network, CPU, 2), OpenVinoEngine)
    assert "is not kept" in capsys.readouterr().err and not list(own_cache.glob("graphs/*"))


def test_a_network_that_counts_its_batch_with_len_converts(tmp_path, own_cache, toys):
    card, checkpoint = wide_card(tmp_path, toys)
    (tmp_path / "wide.py").write_text(WIDE.replace("flatten(1)", "reshape(len(frames), -1)"))
    engine = choice.load_engine(msgspec.structs.replace(card, cpu_batch=1), checkpoint, CPU, 2)
    assert isinstance(engine, OpenVinoEngine)


def test_fidelity_by_hand():
    rows = np.array([[100.0, 1, 0], [100, -1, 0]])
    up = np.array([0, 0, 1])
    assert is_faithful(rows + up * 0.14, rows, "bf16")  # centred, the cosine is 1 / sqrt(1 + 0.14 ** 2) = 0.9903
    assert not is_faithful(rows + up * 0.15, rows, "bf16")  # 0.9889
    assert is_faithful(rows + up * 1.4, rows, "fp32")  # 1 / sqrt(1 + 0.014 ** 2) = 0.999902
    assert not is_faithful(rows + up * 1.5, rows, "fp32")
    spread = np.array([[100.0, 0, 0], [0, 100, 0]])
    assert is_faithful(spread + up * 1.9, spread, "bf16")  # 0.99982
    assert not is_faithful(spread + up * 2.1, spread, "bf16")  # 0.99978
    assert not is_faithful(rows * np.nan, rows, "fp32")


def test_a_warm_run_and_help_import_no_torch(tmp_path, footage, toys, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments in (
        ["--help"],
        ["extract", footage, "-o", tmp_path, "--features", toys, "--device", "cpu"],
        ["info", tmp_path],
    ):
        result = run(*arguments)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert (result.returncode, "click" in imported, "torch" in imported) == (0, True, False)
