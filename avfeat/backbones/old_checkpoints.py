"""Checkpoints saved before PyTorch 1.6, as PANN's and Hara's were. torch itself reads them only by running their code.

Such a file is five pickles: a magic number, a version, facts about the system, the saved object, and the keys of its
storages. Then comes each storage: its length as 8 bytes, and its numbers.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_NUMPY_PARTS = {"_reconstruct", "scalar", "ndarray", "dtype"}


def read_old_checkpoint(path: Path) -> Any:
    """The saved object, with its tensors on the CPU. Raises an error of any kind if the file is not such a one."""
    with path.open("rb") as file:
        storages = _Storages(most_bytes=path.stat().st_size)
        if _Unpickler(file, storages).load() != _MAGIC_NUMBER:
            raise ValueError("not a torch checkpoint")
        _, _, saved, keys = (_Unpickler(file, storages).load() for _ in range(4))
        storages.fill(keys, file)
    return saved


class _Storages:
    """Each is made empty when a tensor first names it, and filled once the pickles have been read."""

    def __init__(self, most_bytes: int) -> None:
        self._by_key: dict[str, Tensor] = {}
        self._bytes_left = most_bytes

    def get(self, key: str, dtype: torch.dtype, length: int) -> Tensor:
        if key not in self._by_key:
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are larger than the file")
            self._by_key[key] = torch.zeros(length, dtype=dtype)
        return self._by_key[key]

    def fill(self, keys: list[str], file: Any) -> None:
        if set(keys) != self._by_key.keys():
            raise ValueError("a storage is missing")
        for storage in (self._by_key[key] for key in keys):
            length = int.from_bytes(file.read(8), "little")
            if length != len(storage) or file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
                raise ValueError("a storage is cut short")


class _Unpickler(pickle.Unpickler):
    """It imports nothing that the file names."""

    def __init__(self, file: BinaryIO, storages: _Storages) -> None:
        super().__init__(file, encoding="latin1")
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: Tensor.as_strided(storage, size, stride, offset)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module.partition(".")[0] == "numpy" and name in _NUMPY_PARTS) or (module, name) == ("_codecs", "encode"):
            return _Unneeded
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")

    def persistent_load(self, saved_id: Any) -> Tensor:
        _, dtype, key, _device, length, part = saved_id
        storage = self._storages.get(key, dtype, length)
        if part is not None:
            raise pickle.UnpicklingError("it holds a part of a storage")
        return storage


class _Unneeded:
    """Stands for a numpy array. Some PANN checkpoints hold their sampler's state as those."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass
