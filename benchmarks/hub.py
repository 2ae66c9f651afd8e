"""Hub models against transformers, with their real weights, on frames of real videos.

    python -m benchmarks.hub FOLDER [--model OWNER/NAME]... [--prompt TEXT]

"Same pixels" compares the networks alone. "Same frames" also compares avfeat's scaling with the publisher's processor.
Each figure is the lowest cosine of any frame, raw and after subtracting the mean row.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.hub import model_folder, quiet_transformers
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines.choice import load_engine
from avfeat.engines.devices import usable_cores
from avfeat.engines.hardware import Hardware
from avfeat.media.footage import Footage

MODELS = ["facebook/dinov2-small", "google/siglip-base-patch16-224"]
TEXTS = ["a frog", "A Rabbit, eating!", "a man talking to the camera", "a robot in a city"]


def cosines(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one * other).sum(-1) / np.linalg.norm(one, axis=-1) / np.linalg.norm(other, axis=-1)


def agreement(found: np.ndarray, expected: np.ndarray) -> str:
    mean = expected.mean(0)
    return f"{cosines(found, expected).min():.5f}; {cosines(found - mean, expected - mean).min():.5f}"


@torch.no_grad()
def compare(repository: str, paths: list[Path], prompt: str) -> None:
    card = backbone_card(f"hf:{repository}")
    checkpoint, frames, squares = find_checkpoint(card), [], []
    for path in paths:
        with Footage(path) as footage:
            (frame,) = footage.frames_at([4.0])
            frames.append(np.ascontiguousarray(footage.scaler.rgb(frame, frame.width, frame.height)))
            squares.append(footage.scaler.square(frame, card.input.resize))
    with quiet_transformers() as transformers:
        model = transformers.AutoModel.from_pretrained(model_folder(repository)).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(model_folder(repository))
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(repository)) if card.reads_text else None
    embed = model.get_image_features if card.reads_text else model
    same_pixels = embed(**processor(squares, do_resize=False, do_center_crop=False, return_tensors="pt")).pooler_output
    same_frames = embed(**processor(frames, return_tensors="pt")).pooler_output
    for precision in ("auto", "fp32"):
        engine = load_engine(card, checkpoint, Hardware(["cpu"], usable_cores(), precision), 2.0)
        found = np.concatenate([engine.run([square[None]]) for square in squares])
        pixels, whole = (agreement(found, theirs.flatten(1).numpy()) for theirs in (same_pixels, same_frames))
        print(f"{card.name}, {engine.precision}: same pixels {pixels}; same frames {whole}", flush=True)
    if tokenizer:
        theirs = model.get_text_features(**tokenizer(TEXTS, padding="max_length", return_tensors="pt")).pooler_output
        print(f"{card.name}, text: {agreement(avfeat.embed_text(TEXTS, features=card.name), theirs.numpy())}")
        best = paths[cosines(found, avfeat.embed_text(prompt, features=card.name)).argmax()]
        print(f"{card.name}: the frame most like {prompt!r} is from {best.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--prompt", default="a frog")
    arguments = parser.parse_args()
    for repository in arguments.model or MODELS:
        compare(repository, sorted(arguments.folder.iterdir()), arguments.prompt)


if __name__ == "__main__":
    main()
