"""GPUs that are not there: the code for CUDA and MPS runs on the CPU, and is held to those devices' rules.

Each tensor's storage is labelled with the device that it is meant to be on. Mixing devices, reading a GPU's tensor as
an array, float64 on MPS, and waiting for the GPU while a CUDA graph is recorded all raise, as they would there. The
machine has `cuda:0`, `cuda:1` and `mps`. Use the `stand_in` fixture; other processes do not see it.
"""

import threading
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
import torch._dynamo  # Optimisers import it, and it must not find the replacements below.
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
MOVES = (Tensor.to, Tensor.cuda, Tensor.cpu)
MAY_MIX = (Tensor.copy_, Tensor.__setitem__, Tensor.data.__set__, torch._has_compatible_shallow_copy_type)
WAITS = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.nonzero, *MOVES)
_thread = threading.local()


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def device_of(tensor):
    return getattr(storage_of(tensor), "stand_in", CPU)


def named(device):
    device = torch.device(device)
    if device.type in ("cpu", "meta") or device.index is not None:
        return device
    return torch.device(device.type, 0)


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


@dataclass
class Machine:
    used: set = field(default_factory=set)  # the devices that have held a tensor
    replays: int = 0
    capabilities: dict = field(default_factory=lambda: {0: (9, 0), 1: (8, 6)})


class Rules(TorchFunctionMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func == Tensor.device.__get__:
            return device_of(args[0]) if func(*args) == CPU else func(*args)
        if func in (Tensor.is_cuda.__get__, Tensor.is_mps.__get__):
            return f"is_{device_of(args[0]).type}" == func.__self__.__name__
        if func in (Tensor.numpy, Tensor.__array__) and device_of(args[0]) != CPU:
            raise TypeError(f"can't convert {device_of(args[0])} device type tensor to numpy")
        if func in MOVES:
            return self.move(func, args, kwargs)
        device = self.common_device(func, args, kwargs)
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None and (device := named(kwargs["device"])).type != "meta":
            kwargs["device"] = CPU
        result = func(*args, **kwargs)
        if func is torch.as_tensor and device != device_of(result):
            result = result.clone()  # It would share the array's memory.
        if graph := getattr(_thread, "recording", None):
            graph.add(func, args, kwargs, result)
        return result if func in MAY_MIX else self.put(result, device, inputs=tensors_in(args, kwargs))

    def move(self, func, args, kwargs):
        source, dtype = device_of(args[0]), None
        if func is Tensor.to:
            kwargs.pop("copy", None)
            device, dtype, _, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
            device = device_of(args[1]) if args[1:] and isinstance(args[1], Tensor) else named(device or source)
        else:
            device = CPU if func is Tensor.cpu else named(*args[1:] or ["cuda"])
        result = args[0].to(dtype or args[0].dtype, copy=device != source)
        if graph := getattr(_thread, "recording", None):
            graph.add(func if device != source else Tensor.type, (args[0], result.dtype), {}, result)
        return self.put(result, device)

    def common_device(self, func, args, kwargs):
        """A number on the CPU may meet any tensor, and so may an index."""
        tensors = tensors_in(args, kwargs)
        if func is Tensor.__getitem__ and device_of(args[0]) != CPU:
            return device_of(args[0])
        devices = {device_of(each) for each in tensors if each.ndim or device_of(each) != CPU}
        if len(devices) > 1 and func not in MAY_MIX:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} found {devices}")
        return next(iter(devices), CPU)

    def put(self, result, device, inputs=()):
        if device.type in ("cpu", "meta"):
            return result
        for tensor in tensors_in(result):
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            if not any(tensor is each for each in inputs):
                storage_of(tensor).stand_in = device
                self.machine.used.add(str(device))
        return result


class Stream:
    def __init__(self, device=None, priority=0):
        self.device = named(device or "cuda")

    def synchronize(self):
        pass


class Graph:
    """Replays the recorded calls on the same tensors, as a CUDA graph does."""

    def __init__(self, machine):
        self.machine, self.calls = machine, []

    def add(self, func, args, kwargs, result):
        indices = tree_leaves(args[1], lambda each: isinstance(each, list)) if func is Tensor.__getitem__ else []
        has_list_index = any(isinstance(each, list) for each in indices)  # which is copied from the CPU
        if func in WAITS or has_list_index:
            raise RuntimeError(f"{func} is not permitted while a stream is capturing")
        self.calls.append((func, args, kwargs, result))

    def replay(self):
        self.machine.replays += 1
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, result in self.calls:
                if outputs := tensors_in(result):
                    is_half = outputs[0].dtype == torch.float16
                    with torch.autocast("cpu", torch.float16, enabled=is_half):
                        fresh = tensors_in(func(*args, **kwargs))
                    for old, new in zip(outputs, fresh, strict=True):
                        if storage_of(old) is not storage_of(new):
                            old.copy_(new)


@contextmanager
def recording(graph, **options):
    _thread.recording = graph
    try:
        yield
    finally:
        _thread.recording = None


@contextmanager
def gpus(patch):
    """`patch` is pytest's monkeypatch."""
    machine = Machine()
    run_thread, start_autocast = threading.Thread.run, torch.autocast.__init__
    group = torch._C._group_tensors_by_device_and_dtype

    def run_under_rules(thread):
        with Rules(machine):
            run_thread(thread)

    def grouped(lists, with_indices):
        """torch decides from these keys whether a device has `foreach` kernels."""
        groups = group(lists, with_indices)
        return {(device_of(each[0][0][0]), dtype): each for (_, dtype), each in groups.items()}

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 0,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "compute_90"],
        "get_device_capability": lambda device: machine.capabilities[named(device).index],
        "get_device_name": lambda device: "Stand-in",
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda state, device="cuda": None,
        "synchronize": lambda device=None: None,
        "empty_cache": lambda: None,
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": Stream,
        "CUDAGraph": lambda: Graph(machine),
        "graph": recording,
    }
    for name, replacement in cuda.items():
        patch.setattr(torch.cuda, name, replacement)
    patch.setattr(torch.backends.mps, "is_available", lambda: True)
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    patch.setattr(torch.autocast, "__init__", lambda self, device_type, *a, **k: start_autocast(self, "cpu", *a, **k))
    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
    patch.setattr(threading.Thread, "run", run_under_rules)
    patch.setattr("avfeat.engines.devices.has_nvidia_driver", lambda: True)
    with Rules(machine):
        yield machine
