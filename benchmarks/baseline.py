"""The best script that a careful user would write without avfeat. Run it as a whole process:

    python -m benchmarks.baseline FOLDER OUT.npz DEVICE best|fp32 NAME=WEIGHTS...

Models are loaded once. Each video is decoded once by decord, scaled in the decoder, and only the frames needed are
fetched. Networks run in eager torch under no_grad, each at its best batch size. At the `best` precision, the picture
networks run under autocast: in fp16 on a GPU, and in bf16 on a processor that has it.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import seeded

BATCH = {"cpu": {"slowfast": 1, "resnet3d34": 8, "clip": 32, "panns": 32, "whisper": 1}}
BATCH["cuda"] = {"slowfast": 16, "resnet3d34": 64, "clip": 256, "panns": 128, "whisper": 16}
PICTURE_NETWORKS = "slowfast", "resnet3d34", "clip"
SLOW_FRAMES = [0, 4, 8, 13, 17, 22, 26, 31]


def has_bf16() -> bool:
    abilities = torch.cpu.get_capabilities()
    return any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def normalise(frames: Tensor, mean: list[float], std: list[float]) -> Tensor:
    shape = (3, 1, 1, 1)
    frames = frames.permute(0, 4, 1, 2, 3).contiguous().float().div_(255)
    return frames.sub_(frames.new_tensor(mean).view(shape)).div_(frames.new_tensor(std).view(shape))


def load(name: str, path: str, device: str) -> Callable[[Tensor], Tensor]:
    """A function from uint8 (batch, frames, height, width, 3), or from samples, to features."""
    if name == "clip":
        import open_clip

        clip = open_clip.create_model("ViT-B-32-quickgelu", pretrained=path, device=device).eval()
        return lambda x: clip.encode_image(
            normalise(x, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)[:, :, 0]
        )
    if name == "whisper":
        from safetensors.torch import load_file
        from transformers import WhisperConfig, WhisperFeatureExtractor
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        encoder, mel = WhisperEncoder(WhisperConfig(attn_implementation="sdpa")).eval(), WhisperFeatureExtractor()
        encoder.load_state_dict(
            {k.removeprefix("model.encoder."): v for k, v in load_file(path).items() if ".encoder." in k}
        )
        encoder.to(device)
        return lambda x: encoder(
            mel(x.cpu().numpy(), sampling_rate=16000, return_tensors="pt", device=device).input_features.to(device)
        )[0]
    checkpoint = torch.load(path, "cpu", weights_only=False)
    if name == "panns":
        cnn14 = seeded.cnn14().eval().to(device)
        cnn14.load_state_dict(checkpoint["model"])
        return lambda x: cnn14(x)["embedding"]
    if name == "resnet3d34":
        resnet = seeded.resnet3d34(2020).eval().to(device)
        resnet.load_state_dict({key: checkpoint["state_dict"][seeded.hara_name(key)] for key in resnet.state_dict()})
        resnet.fc = nn.Identity()
        return lambda x: resnet(normalise(x, [0.4345, 0.4051, 0.3775], [0.2768, 0.2713, 0.2737]))
    network = seeded.slowfast().eval().to(device)
    network.load_state_dict(checkpoint["model_state"])
    stages = nn.Sequential(*network.blocks[:5])

    def slowfast(x: Tensor) -> Tensor:
        fast = normalise(x, [0.45] * 3, [0.225] * 3)
        return torch.cat([path.mean((2, 3, 4)) for path in stages([fast[:, :, SLOW_FRAMES], fast])], 1)

    return slowfast


def picture_inputs(path: Path, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    import av
    import decord

    size = 112 if "resnet3d34" in names else 224
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        width, height = codec.width, codec.height
        threads = 1 if codec.name == "vp9" else 0  # 0 is automatic, with which decord fails on VP9.
    width, height = (side * size // min(width, height) for side in (width, height))
    reader = decord.VideoReader(str(path), width=width, height=height, num_threads=threads)
    fps, count = reader.get_avg_fps(), len(reader)

    def fetch(numbers: np.ndarray) -> np.ndarray:
        top, left = (height - size) // 2, (width - size) // 2
        return reader.get_batch(np.minimum(numbers, count - 1).tolist()).asnumpy()[
            :, top : top + size, left : left + size
        ]

    for start in range(0, count, 16) if "resnet3d34" in names else ():
        yield "resnet3d34", fetch(start + np.arange(16))
    for clip in range(int((count / fps + 1.75) / 2)) if size == 224 else ():
        middle, span = [], []
        if "clip" in names:
            middle = [int(np.ceil((2 * clip + 1) * fps - 1e-4)) - 1]
        if "slowfast" in names:
            span = ((2 * clip + np.arange(32) / 16) * fps + 1e-4).astype(int).tolist()
        numbers, places = np.unique(middle + span, return_inverse=True)
        frames = fetch(numbers)[places]
        if middle:
            yield "clip", frames[:1]
        if span:
            yield "slowfast", frames[len(middle) :]


def sound_inputs(path: Path, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    import decord

    for name, rate, seconds in (("panns", 32000, 2), ("whisper", 16000, 30)):
        if name in names:
            samples, size = decord.AudioReader(str(path), sample_rate=rate, mono=True)[:].asnumpy()[0], rate * seconds
            for start in range(0, max(len(samples) - rate // 4, 1), size):
                yield name, np.pad(part := samples[start : start + size], (0, size - len(part)))


@torch.no_grad()
def main(folder: str, output: str, device: str, precision: str, *weights: str) -> None:
    half = precision == "best" and (device == "cuda" or has_bf16())
    networks = {name: load(name, path, device) for name, path in (each.split("=", 1) for each in weights)}
    results: dict[str, Any] = {}
    for path in sorted(Path(folder).iterdir()):
        # All of a video is decoded first: an open decord reader keeps a core busy, which halves the networks' speed.
        inputs = [*picture_inputs(path, list(networks)), *sound_inputs(path, list(networks))]
        for name, network in networks.items():
            own, size = [data for feature, data in inputs if feature == name], BATCH[device][name]
            batches = (torch.from_numpy(np.stack(own[start : start + size])) for start in range(0, len(own), size))
            with torch.autocast(device, enabled=half and name in PICTURE_NETWORKS):
                found = torch.cat([network(batch.to(device)).float().cpu() for batch in batches])
            if name == "whisper":
                found = found.reshape(-1, 100, 384).mean(1)
            results[f"{path.name}:{name}"] = found.numpy()
    np.savez(output, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
