"""Reading checkpoints without running pickled code, and loading them whole or not at all."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from avfeat.backbones.old_checkpoints import read_old_checkpoint
from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError, some


def _numpy_globals() -> list[Any]:
    """What unpickling a plain numpy array needs. Some PANN checkpoints hold their sampler's state as arrays."""
    rebuilders: list[Any] = [np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]]
    # A pickle names them as they were when it was written: under numpy.core before numpy 2, and numpy._core since.
    named = [(each, f"numpy.{core}.multiarray.{each.__name__}") for each in rebuilders for core in ("core", "_core")]
    number_types = {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    return [np.ndarray, np.dtype, *named, *number_types]


def read_state(card: BackboneCard, path: Path, key: str = "") -> dict[str, Tensor]:
    """A checkpoint's tensors, from under `key` if it has one, without DataParallel's prefix."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            import safetensors.torch

            state: Any = safetensors.torch.load_file(path)
        elif zipfile.is_zipfile(path):
            with torch.serialization.safe_globals(_numpy_globals()):
                state = torch.load(path, "cpu", weights_only=True, mmap=True)
        else:
            state = read_old_checkpoint(path)
        return {name.removeprefix("module."): tensor for name, tensor in state.get(key, state).items()}
    except Exception as error:  # A damaged file can raise nearly anything.
        raise wrong_checkpoint(card, path, "it is empty, cut short, or holds more than tensors") from error


def renamed(state: Mapping[str, Tensor], prefix: str, names: Mapping[str, str]) -> dict[str, Tensor]:
    """The tensors whose names begin with `prefix`, without it, and with each key of `names` replaced by its value."""
    own = {}
    for name, tensor in state.items():
        if name.startswith(prefix):
            name = name.removeprefix(prefix)
            for theirs, ours in names.items():
                name = name.replace(theirs, ours)
            own[name] = tensor
    return own


def load_whole[M: nn.Module](
    card: BackboneCard, path: Path, make: Callable[[], M], state: Mapping[str, Tensor], spare: tuple[str, ...] = ()
) -> M:
    """Make a network and give it every one of its tensors. Only names that begin with `spare` may be left over."""
    with _NoInitialising():
        network = make()
    shapes = {name: t.shape for name, t in network.state_dict().items() if not name.endswith("num_batches_tracked")}
    if absent := [name for name, shape in shapes.items() if getattr(state.get(name), "shape", None) != shape]:
        raise wrong_checkpoint(card, path, f"it lacks {some(absent, 3)}, in the right shape")
    unused = [name for name in state if name not in shapes and not name.endswith("num_batches_tracked")]
    if extra := [name for name in unused if not name.startswith(spare)]:
        raise wrong_checkpoint(card, path, f"it also holds {some(extra, 3)}")
    tensors = {name: state[name].float() if state[name].is_floating_point() else state[name] for name in shapes}
    network.load_state_dict(tensors, strict=False, assign=True)
    return network.eval().requires_grad_(False)


def refuse_remote_code() -> None:
    """open_clip calls transformers without saying no, and transformers would then offer to run a publisher's code."""
    from transformers import dynamic_module_utils

    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0


class _NoInitialising(TorchFunctionMode):
    """Skips filling weights with random numbers that are about to be replaced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def wrong_checkpoint(card: BackboneCard, path: Path, reason: str) -> AvfeatError:
    return AvfeatError(
        f"{path} is not a checkpoint for {card.name}: {reason}. Expected a file like {card.weights.file}."
    )
