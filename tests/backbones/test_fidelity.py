"""Each backbone, as the engines run it, against its reference library on the same pixels and samples."""

from importlib.util import find_spec

import av
import msgspec
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn

import avfeat
from avfeat.backbones.catalog import as_stored, backbone_card
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines.choice import load_engine
from avfeat.engines.cuda import CudaEngine
from avfeat.engines.eager import EagerEngine
from avfeat.engines.fidelity import trial_inputs
from avfeat.engines.hardware import Hardware, input_shape
from avfeat.engines.openvino import OpenVinoEngine, has_bf16
from avfeat.media.picture import Orientation, Scaler
from avfeat.store import Spec
from benchmarks import baseline
from benchmarks.extraction import clip_rows
from benchmarks.seeded import write_checkpoint
from tests.helpers import cosines, scene, write_video

NAMES = ["clip", "whisper", "slowfast", "resnet3d34", "resnet3d34-2017", "resnet3d18", "panns"]
CPU = Hardware(["cpu"], 2, "fp32")


def inputs_for(shape, count=3):
    random = np.random.default_rng(0)
    if len(shape) == 1:
        times = np.arange(shape[0])
        sounds = [
            random.normal(0, 0.1, shape),
            0.3 * np.sin(times**1.3 / 99) + random.normal(0, 1e-3, shape),
            np.zeros(shape),
        ]
        return np.array(sounds[:count], "f")
    coarse = [torch.from_numpy(random.random((1, 3, 4, 3 + 9 * n, 3 + 9 * n))).float() for n in range(count)]
    smooth = torch.cat([nn.functional.interpolate(x, shape[:3], mode="trilinear") for x in coarse]).permute(
        0, 2, 3, 4, 1
    )
    brightness = np.array([235, 90, 160])[:count, None, None, None, None]  # Real scenes differ in more than texture.
    return np.ascontiguousarray(smooth.numpy() * brightness + random.integers(20, size=smooth.shape), np.uint8)


def normalised(frames, mean, std, white=255):
    return (
        ((torch.from_numpy(frames) / white - torch.tensor(mean)) / torch.tensor(std))
        .permute(0, 4, 1, 2, 3)
        .contiguous()
    )


@torch.no_grad()
def reference(name, path, inputs, seeded):
    """Writes a seeded checkpoint to `path` if `seeded`."""
    network = write_checkpoint(name, path) if seeded else None
    if name == "clip":
        import open_clip

        model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained=str(path))
        return model.eval().encode_image(torch.stack([preprocess(Image.fromarray(x[0])) for x in inputs]))
    if name == "whisper":
        from transformers import WhisperFeatureExtractor, WhisperModel

        config = WhisperModel.config_class()
        model = (
            network.model if seeded else WhisperModel.from_pretrained(path.parent, config=config, local_files_only=True)
        )
        return model.encoder(
            WhisperFeatureExtractor()(inputs, sampling_rate=16000, return_tensors="pt").input_features
        )[0]
    if name == "panns":
        return network(torch.from_numpy(inputs))["embedding"]
    if name == "slowfast":
        fast = normalised(inputs, [0.45] * 3, [0.225] * 3)
        head = network.blocks[6]
        head.proj, head.activation = nn.Identity(), None
        return network([fast[:, :, torch.linspace(0, 31, 8).long()], fast])
    network.fc = nn.Identity()
    scaling = {
        "resnet3d18": ([0.43216, 0.394666, 0.37645], [0.22803, 0.22145, 0.216989]),
        "resnet3d34": ([0.4345, 0.4051, 0.3775], [0.2768, 0.2713, 0.2737]),
        "resnet3d34-2017": ([114.7748, 107.7354, 99.4750], [1.0] * 3, 1),
    }
    return network(normalised(inputs, *scaling[name]))


def assert_faithful(found, expected, least, centred=None):
    assert cosines(found, expected).min() >= least
    assert np.abs(np.linalg.norm(found) / np.linalg.norm(expected) - 1) < 10 * (1 - least)
    mean = expected.mean(0)  # Seeded networks' rows are alike.
    assert cosines(found - mean, expected - mean).min() >= (centred or least)


def rows(outputs):
    """As they are stored: Whisper's states are averaged over each clip."""
    return outputs.reshape(-1, 100, outputs.shape[-1]).mean(1) if outputs.ndim == 3 else outputs


def run_all(engine, inputs):
    return np.concatenate([engine.run(list(inputs[n : n + engine.batch])) for n in range(0, len(inputs), engine.batch)])


@pytest.fixture(scope="module", params=NAMES)
def network(request, tmp_path_factory):
    """A name, its card, its checkpoint's path, some inputs, and the reference library's outputs."""
    name = request.param
    card, seeded = backbone_card(name.partition("-")[0]), name not in ("clip", "whisper")
    path = tmp_path_factory.mktemp("weights") / "weights.pth" if seeded else find_checkpoint(card).path
    inputs = inputs_for(input_shape(card, 2))
    return name, card, path, inputs, reference(name, path, inputs, seeded).numpy()


def test_on_cpu(tmp_path, network):
    name, card, path, inputs, expected = network
    checkpoint = find_checkpoint(card, path)
    assert_faithful(EagerEngine(card.module().build(card, path), 3).run(list(inputs)), expected, 0.9999)
    if has_bf16() and name in ("clip", "whisper", "slowfast", "resnet3d34", "panns"):
        half = load_engine(card, checkpoint, Hardware(["cpu"], 2), 2)
        assert half.precision == "bf16"
        assert_faithful(rows(run_all(half, inputs)), rows(expected), 0.999, centred=0.99)
    engine = load_engine(card, checkpoint, CPU, 2)
    assert (type(engine), engine.precision) == (OpenVinoEngine, "fp32")
    found = run_all(engine, inputs)
    assert_faithful(rows(found), rows(expected), 0.9999, centred=0.999)
    np.testing.assert_allclose(engine.run([inputs[1]])[0], found[1], atol=1e-5)  # without its batch mates
    if name == "panns":  # A dataset's own ranges vary in length.
        varying, short = load_engine(card, checkpoint, CPU, None), inputs[:, :9920]
        assert not isinstance(varying, EagerEngine)
        assert_faithful(run_all(varying, short), reference(name, tmp_path / "again.pth", short, True).numpy(), 0.9999)


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    """Six seconds, with a new scene each half second, over a rising tone: a row from the wrong time would differ."""
    rule = backbone_card("slowfast").input
    pictures = np.concatenate(trial_inputs(rule, (15, 224), count=12))
    seconds = np.arange(6 * 48000) / 48000
    sound = 0.3 * np.sin(900 * seconds**2) + np.random.default_rng(0).normal(0, 0.02, len(seconds))
    path = tmp_path_factory.mktemp("drifting") / "a.mov"
    return write_video(path, 6, 30, draw=pictures.__getitem__, audio="pcm_s16le", sound=[(0, sound[None])])


@pytest.mark.skipif(not find_spec("decord"), reason="the baseline script needs decord")
def test_a_whole_extraction_gives_the_baseline_scripts_features(tmp_path, network, drifting):
    name, _, path, *_ = network
    if name not in baseline.BATCH["cpu"]:
        pytest.skip("the baseline script does not run it")
    baseline.main(drifting.parent, tmp_path / "rows.npz", "cpu", "fp32", f"{name}={path}")
    expected = clip_rows(name, np.load(tmp_path / "rows.npz")[f"a.mov:{name}"], clips=3)
    result = avfeat.extract(drifting, tmp_path / "store", features=name, weights={name: path}, device="cpu")
    (found,) = (video.features[name] for video in avfeat.open_store(result.path).scan([name]))
    mean = expected.mean(0)
    assert cosines(found, expected).min() > 0.99
    assert cosines(found - mean, expected - mean).min() > 0.9


def test_on_a_stand_in_gpu_as_a_cuda_graph(network, stand_in):
    _, card, path, inputs, _ = network
    inputs = inputs[:1, :, :32, :32] if card.input.frames > 1 else inputs[:1]
    module = card.module().build(card, path)
    expected = EagerEngine(module, 1).run(list(inputs))
    engine = CudaEngine(module, 1, "cuda:1", "fp32")
    engine.record(inputs.shape, torch.from_numpy(inputs).dtype)
    assert cosines(engine.run(list(inputs)), expected).min() > 0.9999
    assert card.cuda_graph and stand_in.replays == 1


@pytest.mark.cuda
@pytest.mark.parametrize("name", NAMES)
def test_on_cuda(tmp_path, name):
    card = backbone_card(name.partition("-")[0])
    inputs = inputs_for(input_shape(card, 2))
    expected = reference(
        name, path := tmp_path / "weights.safetensors" if name in NAMES[:2] else tmp_path / "w.pth", inputs, True
    )
    engine = load_engine(card, find_checkpoint(card, path), Hardware(["cuda:0"], 2, cuda_graphs=True), 2)
    found = run_all(engine, inputs)
    assert_faithful(rows(found), rows(expected.numpy()), 0.999, centred=0.99)
    np.testing.assert_allclose(engine.run([inputs[1]])[0], found[1], atol=1e-5)  # without its batch mates
    exact = load_engine(card, find_checkpoint(card, path), Hardware(["cuda:0"], 2, "fp32"), 2)
    assert_faithful(run_all(exact, inputs), expected.numpy(), 0.9999)


def test_real_clip_tells_pictures_apart_by_meaning(tmp_path):
    def picture(shape):
        draw = ImageDraw.Draw(image := Image.new("RGB", (320, 240), "white"))
        if shape == "a red circle":
            draw.circle((160, 120), 80, "red")
        elif shape == "a blue square":
            draw.rectangle((80, 40, 240, 200), "blue")
        else:
            draw.polygon([(160, 30), (70, 200), (250, 200)], "green")
        return np.asarray(image)

    shapes = ["a red circle", "a blue square", "a green triangle"]
    path = write_video(tmp_path / "shapes.mp4", 6, 1, draw=lambda n: picture(shapes[n // 2]))
    for clip, shape in enumerate(shapes):
        result = avfeat.score(path, tmp_path / "scores.jsonl", prompt=shape)
        assert np.argmax(result.videos[0].scores) == clip
    avoiding = avfeat.score(path, tmp_path / "scores.jsonl", prompt=shapes[:2], avoid="something red")
    assert np.argmax(avoiding.videos[0].scores) == 1


def test_any_open_clip_model_gets_a_card():
    large = backbone_card("clip:ViT-L-14/openai")
    assert (large.width, large.options["quick_gelu"], large.weights.hub) == (
        768,
        True,
        "timm/vit_large_patch14_clip_224.openai",
    )
    named, usual = backbone_card("clip:ViT-B-32/openai"), backbone_card("clip")
    assert (named.options, named.input) == (usual.options, usual.input)
    with pytest.raises(avfeat.AvfeatError, match="openai"):
        backbone_card("clip:ViT-L-14/closedai")


@torch.no_grad()
@pytest.mark.parametrize(("model", "tag"), [("ViT-B-32", "laion2b_s34b_b79k"), ("RN50", "openai")])
def test_another_open_clip_model_matches_open_clip(tmp_path, model, tag):
    import open_clip

    card = backbone_card(f"clip:{model}/{tag}")
    theirs, _, preprocess = open_clip.create_model_and_transforms(model, force_quick_gelu=tag == "openai")
    torch.save(theirs.eval().state_dict(), path := tmp_path / "w.pt")
    inputs = inputs_for(input_shape(card, 2))
    expected = theirs.encode_image(torch.stack([preprocess(Image.fromarray(x[0])) for x in inputs]))
    np.testing.assert_allclose(card.module().build(card, path)(torch.from_numpy(inputs)), expected, atol=1e-4)


def test_resnet3d18_sees_what_torchvision_would():
    from torchvision.models.video import R3D_18_Weights

    picture, card = scene(320, 180), backbone_card("resnet3d18")
    pixels = Scaler(None, Orientation()).square(av.VideoFrame.from_ndarray(picture), card.input.resize)
    found = normalised(pixels[None, None], card.options["mean"], card.options["std"])
    expected = R3D_18_Weights.KINETICS400_V1.transforms()(torch.from_numpy(picture).permute(2, 0, 1)[None, None])
    assert (found - expected).abs().mean() < 0.03


def test_resnet3d18_keeps_its_first_rule_for_stores_and_runs_made_with_it():
    card = backbone_card("resnet3d18")
    first = {"rule": "frame-windows", "short_side": 128, "crop": 112, "frames": 16, "rate": 15}
    stored = Spec("resnet3d18", "picture", 512, "", first | card.options, "2 s", "av")
    assert msgspec.to_builtins(as_stored(card, stored).input) == first
    assert as_stored(card, None).input.squash
