"""Time avfeat's test-time adaptation against the papers' loop, and check that both give the same scores.

    python -m benchmarks.adaptation [--store STORE] [--device cuda]

Without a store, it makes 150 videos with YouTube Highlights' spread of lengths. The weights are seeded, not trained.
"""

import argparse
import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import avfeat
from avfeat.cards import Pipeline
from avfeat.learning.examples import Example, Inputs, collate
from avfeat.learning.inference import Detector
from avfeat.learning.methods.meta import HighlightTTA, MetaSettings, auxiliary_loss
from avfeat.learning.methods.supervised import primary_loss
from avfeat.learning.models import find_model
from avfeat.learning.settings import resolve
from avfeat.networks.clips import Clips, Shape


def deep_copy_loop(network: Any, clips: Clips, settings: MetaSettings) -> Tensor:
    """One video at a time: a deep copy, an SGD optimiser, three steps."""
    own = copy.deepcopy(network)
    optimiser = torch.optim.SGD([*own.encoders.parameters(), *own.hallucinators.parameters()], settings.inner_rate)
    for _ in range(settings.inner_steps):
        optimiser.zero_grad()
        auxiliary_loss(own, own.encode(clips), clips).sum().backward()
        optimiser.step()
    with torch.no_grad():
        return own(clips)


def functional_meta_loss(network: Any, clips: Clips, target: Tensor, settings: MetaSettings) -> Tensor:
    """MAML as it is usually written: new weights at each step, kept in the graph."""
    weights = {n: p for n, p in network.named_parameters() if n.startswith(("encoders.", "hallucinators."))}

    class Auxiliary(torch.nn.Module):
        def forward(self) -> Tensor:
            return auxiliary_loss(network, network.encode(clips), clips).sum()

    (wrapper := Auxiliary()).network = network
    with sdpa_kernel(SDPBackend.MATH):
        for _ in range(settings.inner_steps):
            loss = torch.func.functional_call(wrapper, {f"network.{name}": w for name, w in weights.items()})
            gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
            weights = {n: w - settings.inner_rate * g for (n, w), g in zip(weights.items(), gradients, strict=True)}
        return primary_loss(torch.func.functional_call(network, weights, (clips,)), target, clips.mask).sum()


def backward(loss: Tensor) -> float:
    loss.backward()
    return loss.item()


def best_of(runs: int, device: str, *jobs: Callable[[], Any]) -> list[tuple[float, Any]]:
    """The jobs take turns, so that a noisy machine slows them alike."""
    results = [(np.inf, None)] * len(jobs)
    for _ in range(runs):
        for place, job in enumerate(jobs):
            started, value = time.perf_counter(), job()
            if device.startswith("cuda"):
                torch.cuda.synchronize()
            results[place] = min(time.perf_counter() - started, results[place][0]), value
    return results


def examples(store: str | None, settings: MetaSettings) -> list[Example]:
    if store:
        opened = avfeat.open_store(store)
        inputs, videos = Inputs(opened.specs, settings, []), opened.dataset.split().test
        inputs.fit(opened, videos)
        return [inputs.example(video).window(0, settings.window) for video in opened.read_all(videos)]
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 150).clip(4, settings.window).astype(int)
    return [Example(*(0.1 * torch.randn(2, n, 2048)), torch.zeros(n), torch.zeros(n), True, -1) for n in lengths]


def show(model: str, job: str, slow: float, fast: float, difference: float) -> None:
    times = f"{1e3 * slow:.1f} ms | {1e3 * fast:.1f} ms | {slow / fast:.1f}x"
    print(f"| {model} | {job} | {times} | {difference:.0e} |", flush=True)


def measure(model: str, store: str | None, device: str) -> None:
    found_model = find_model(model)
    settings, options = resolve(found_model.card, MetaSettings, Pipeline(), {})
    method, videos = HighlightTTA(settings), examples(store, settings)
    torch.manual_seed(0)
    shape = Shape(videos[0].picture.shape[1], videos[0].sound.shape[1])
    network: Any = found_model.new_network(method, shape, options).to(device).eval()

    def meta_loss(clips: Clips, target: Tensor) -> Tensor:
        return primary_loss(method.inner_loop(network, clips).logits, target, clips.mask).sum()

    (slow, expected), (fast, found) = best_of(
        2,
        device,
        lambda: [deep_copy_loop(network, collate([video], device)[0], settings)[0].cpu().numpy() for video in videos],
        lambda: method.predict_videos(Detector(network), videos, "hallucination", device),
    )
    difference = max(
        np.abs(own.logits - theirs).max() for own, theirs in zip(found, expected, strict=True) if not own.reverted
    )
    show(model, "scoring", slow / len(videos), fast / len(videos), difference)
    some = [collate([video], device) for video in videos[::8]]
    (slow, expected), (fast, found) = best_of(
        2,
        device,
        lambda: [backward(functional_meta_loss(network, *pair, settings)) for pair in some],
        lambda: [backward(meta_loss(*pair)) for pair in some],
    )
    show(model, "meta-gradient", slow / len(some), fast / len(some), np.abs(np.subtract(found, expected)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", default="jav,umt")
    arguments = parser.parse_args()
    print("| Model | A video | Usual loop | avfeat | Ratio | Largest difference |\n|---|---|---|---|---|---|")
    for model in arguments.models.split(","):
        measure(model, arguments.store, arguments.device)


if __name__ == "__main__":
    main()
