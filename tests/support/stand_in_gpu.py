"""Stand-in GPUs for a CPU build of torch. `variables` makes this a child's sitecustomize, which waits for torch.

A tensor on "cuda:N" is a CPU tensor whose storage carries a mark. Every call from Python is checked as a GPU would
check it, runs on the CPU's kernels, and has its results marked and counted. What autograd makes inside its engine is
not seen until it comes back to Python.

STAND_IN_GPUS    the gfx target of each GPU, with commas between
STAND_IN_FREE    the bytes that each says are free at the start
STAND_IN_LIMIT   the bytes that each will really give
"""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
import types
from pathlib import Path

TOTAL_BYTES = 24 << 30
FREE_BYTES = int(os.environ.get("STAND_IN_FREE", TOTAL_BYTES))
HIP = "7.2.53211"
# These take tensors of any device.
ACROSS_DEVICES = {"copy_", "_foreach_copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}

state = types.SimpleNamespace(gpus=[], current=0, initialized=False)


def variables(folder, *more_paths):
    """Those that give a child the stand-in."""
    (folder := Path(folder, "stand-in-gpu")).mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_bytes(Path(__file__).read_bytes())
    return {"PYTHONPATH": os.pathsep.join(map(str, (folder, *more_paths))), "OMP_NUM_THREADS": "1"}


class Gpu:
    def __init__(self, index, gfx):
        self.device, self.gfx, self.allocated, self.peak = torch.device("cuda", index), gfx, 0, 0
        self.limit = int(os.environ.get("STAND_IN_LIMIT", FREE_BYTES))


class Allocation:
    """The mark. It lives as long as the storage, which views and autograd share."""

    size = 0

    def __init__(self, gpu, size):
        self.gpu = gpu
        if gpu.allocated + size > gpu.limit:
            raise torch.OutOfMemoryError(f"HIP out of memory. Tried to allocate {size} bytes on {gpu.device}.")
        self.size, state.initialized = size, True
        gpu.allocated += size
        gpu.peak = max(gpu.peak, gpu.allocated)

    def __del__(self):
        self.gpu.allocated -= self.size


def gpu_of(tensor):
    """None is the host. Like all below that touches tensors, it is called with the mode off."""
    mark = getattr(tensor.untyped_storage(), "allocation", None)
    return mark and mark.gpu


def gpu_named(device=None):
    if not isinstance(device, int | None):
        if (device := torch.device(device)).type != "cuda":
            return None
        device = device.index
    index = state.current if device is None else device
    if not 0 <= index < len(state.gpus):
        raise RuntimeError("HIP error: invalid device ordinal" if state.gpus else "No HIP GPUs are available")
    return state.gpus[index]


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def mark(tensor, gpu):
    storage = tensor.untyped_storage()
    if gpu and not hasattr(storage, "allocation") and not tensor.is_meta:
        storage.allocation = Allocation(gpu, storage.nbytes())
    return tensor


def placed(result, gpu, given):
    """A copy, if it shares the memory of a given tensor that is elsewhere."""
    storage = result.untyped_storage()
    elsewhere = gpu_of(result) is not gpu and any(tensor.untyped_storage() is storage for tensor in given)
    return mark(result.clone() if elsewhere else result, gpu)


def move(tensor, *args, **kwargs):
    """`Tensor.to`."""
    where = kwargs.pop("device", None)
    if args and isinstance(args[0], torch.Tensor):
        where, args = device_of(args[0]), (args[0].dtype, *args[1:])
    elif args and not isinstance(args[0], torch.dtype):
        where, args = args[0], args[1:]
    gpu = gpu_of(tensor) if where is None else gpu_named(where)
    return placed(torch._C.TensorBase.to(tensor, "cpu" if gpu else where, *args, **kwargs), gpu, [tensor])


def device_of(tensor):
    return gpu.device if (gpu := gpu_of(tensor)) else tensor.device


def to_numpy(function, tensor, *args, **kwargs):
    if gpu_of(tensor) and not kwargs.get("force"):
        raise TypeError(f"can't convert {device_of(tensor)} device type tensor to numpy. Use Tensor.cpu() first.")
    return function(move(tensor, "cpu"), *args, **kwargs)


def gradients(outputs, inputs, *args, **kwargs):
    found = torch.autograd.grad(outputs, inputs, *args, **kwargs)
    return tuple(g if g is None else mark(g.clone(), gpu_of(x)) for g, x in zip(found, inputs, strict=True))


def common_gpu(name, args, given):
    gpus = [gpu_of(tensor) for tensor in given]
    if len(set(gpus)) == 1 or name in ACROSS_DEVICES:
        return gpus[0]
    if name in ("__getitem__", "__setitem__"):  # Indices may be on the host, and a plain slice is copied into.
        indices = tensors_in(args[1:2])
        wrong = {gpu_of(index) for index in indices if index.dim()} - {None}
        wrong |= {gpu_of(value) for value in tensors_in(args[2:]) if indices and value.dim()}
        if wrong <= {gpus[0]}:
            return gpus[0]
    else:  # A number on the host goes with anything, unless it is written to.
        in_place = name.endswith("_") and (not name.endswith("__") or name.startswith("__i"))
        needed = {gpu for gpu, tensor in zip(gpus, given, strict=True) if gpu or tensor.dim()}
        if len(needed := needed | ({gpus[0]} if in_place else set())) == 1:
            return needed.pop()
    names = " and ".join(sorted({str(device_of(tensor)) for tensor in given}))
    raise RuntimeError(f"Expected all tensors to be on the same device, but found {names} (in {name})")


def with_gpu_autocast(function, args, kwargs):
    """The CPU's autocast does the GPU's work."""
    enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", torch.is_autocast_enabled("cuda"))
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        return function(*args, **kwargs)
    finally:
        torch.set_autocast_enabled("cpu", enabled)
        torch.set_autocast_dtype("cpu", dtype)


def call(function, args, kwargs):
    if special := SPECIAL.get(function):
        return special(*args, **kwargs)
    name = getattr(function, "__name__", "")
    if name == "__get__":
        return function(*args)
    given = tensors_in((*args, *kwargs.values()) if kwargs else args)
    where = kwargs.get("device")
    gpu = gpu_named(where) if where is not None else common_gpu(name, args, given) if given else None
    if gpu and kwargs.get("generator"):
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if where is not None:
        result = function(*args, **{**kwargs, "device": "cpu" if gpu else where})
        return placed(result, gpu, given) if isinstance(result, torch.Tensor) else result
    if not gpu:
        return function(*args, **kwargs)
    if name in ("mm", "addmm") and (dtype := kwargs.pop("out_dtype", None)):  # Only GPUs have it.
        args = [tensor.to(dtype) for tensor in args]
    result = with_gpu_autocast(function, args, kwargs)
    for tensor in tensors_in([result]):
        mark(tensor, gpu)
        if isinstance(tensor.grad_fn, torch.autograd.function.BackwardCFunction):  # Of a custom operator.
            tensor.grad_fn.gpu = gpu
    return result


def special_calls():
    tensor, base = torch.Tensor, torch._C.TensorBase

    def numbered(*args, **kwargs):
        return torch.device(*(("cuda", *args) if args and isinstance(args[0], int) else args), **kwargs)

    def parse_to(*args, **kwargs):
        return torch._C._nn._parse_to(*(numbered(a) if type(a) is int else a for a in args), **kwargs)

    return {
        torch.device: numbered,
        torch._C._nn._parse_to: parse_to,
        torch.autograd.grad: gradients,
        base.to: move,
        base.cpu: lambda self, **kwargs: move(self, "cpu"),
        base.cuda: lambda self, device=None, non_blocking=False: move(self, gpu_named(device).device),
        base.type_as: move,
        base.pin_memory: lambda self: self.clone(),
        base.numpy: functools.partial(to_numpy, base.numpy),
        tensor.__array__: functools.partial(to_numpy, tensor.__array__),
        base.get_device: lambda self: gpu.device.index if (gpu := gpu_of(self)) else -1,
        base.device.__get__: device_of,
        base.is_cuda.__get__: lambda self: bool(gpu_of(self)),
        base.is_cpu.__get__: lambda self: self.is_cpu and not gpu_of(self),
        base.grad.__get__: lambda self: None if self.grad is None else mark(self.grad, gpu_of(self)),
        base.data.__set__: base.data.__set__,
    }


def wrap(owner, name):
    """Replace that function with the decorated one, which gets the original first."""

    def replace(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return replace


def watch_every_call():
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return call(function, args, kwargs or {})

    Mode().__enter__()

    # A mode is off in a new thread, and inside a call that it handles, such as `backward`.
    @wrap(threading.Thread, "_bootstrap_inner")
    def _(original, thread):
        with Mode():
            original(thread)

    @wrap(torch.autograd, "_engine_run_backward")
    def _(original, *args, **kwargs):
        with Mode():
            return original(*args, **kwargs)

    apply = torch.autograd.Function.apply.__func__

    def noting_the_gpu(cls, *args, **kwargs):
        result = apply(cls, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            for output in tensors_in([result]):
                if isinstance(output.grad_fn, torch.autograd.function.BackwardCFunction):
                    output.grad_fn.gpu = gpu_of(output)
        return result

    torch.autograd.Function.apply = classmethod(noting_the_gpu)

    @wrap(torch.autograd.function.BackwardCFunction, "apply")
    def _(original, node, *incoming):
        with torch._C.DisableTorchFunction():
            incoming = [g if g is None else mark(g.clone(), getattr(node, "gpu", None)) for g in incoming]
        return original(node, *incoming)

    # Checkpointing would compare what it saw inside a call, where all is on the CPU, with what it sees outside.
    checks = importlib.import_module("torch.utils.checkpoint")._allowed_determinism_checks_to_fns
    checks["default"] = lambda tensor: {"shape": tensor.shape, "dtype": tensor.dtype}

    @wrap(torch._C, "_group_tensors_by_device_and_dtype")
    def _(original, *args):
        return {(group[0][0][0].device, dtype): group for (_cpu, dtype), group in original(*args).items()}

    @wrap(torch.distributed, "init_process_group")
    def _(original, backend=None, *args, **kwargs):
        return original("gloo" if backend == "nccl" else backend, *args, **kwargs)


def answer_for_the_gpus():
    def properties(device=None):
        gfx = gpu_named(device).gfx
        return types.SimpleNamespace(
            name=f"Stand-in {gfx}", gcnArchName=f"{gfx}:sramecc+:xnack-", total_memory=TOTAL_BYTES,
            major=int(gfx[3:-2]), minor=int(gfx[-2]), multi_processor_count=48, warp_size=32,
        )  # fmt: skip

    def set_device(device):
        state.current = gpu_named(device).device.index

    @contextlib.contextmanager
    def on_device(device):
        before, state.current = state.current, (gpu_named(device) or gpu_named()).device.index
        try:
            yield
        finally:
            state.current = before

    def reset_peak(device=None):
        gpu_named(device).peak = gpu_named(device).allocated

    def nothing(*args, **kwargs):
        pass

    answers = {
        "is_available": lambda: bool(state.gpus),
        "is_initialized": lambda: state.initialized,
        "device_count": lambda: len(state.gpus),
        "current_device": lambda: gpu_named().device.index,
        "set_device": set_device,
        "device": on_device,
        "get_device_properties": properties,
        "get_arch_list": lambda: sorted({gpu.gfx for gpu in state.gpus}),
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: gpu_named(device).device and None,
        "mem_get_info": lambda device=None: (FREE_BYTES - gpu_named(device).allocated, TOTAL_BYTES),
        "reset_peak_memory_stats": reset_peak,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda device=None: gpu_named(device).allocated),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda device=None: gpu_named(device).peak),
        **dict.fromkeys(("init", "empty_cache", "manual_seed", "manual_seed_all"), nothing),
    }
    for name, answer in answers.items():  # Each gets a function of its own, or torch's compiler fails to import.
        setattr(torch.cuda, name, lambda *args, _answer=answer, **kwargs: _answer(*args, **kwargs))
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    torch.version.hip = HIP
    renamed = {"current_device_index": "current_device", "set_device_index": "set_device"}
    for name in (*answers, *renamed):
        if hasattr(torch.accelerator, name):
            setattr(torch.accelerator, name, functools.partial(answers[renamed.get(name, name)]))
    torch.accelerator.current_stream = lambda device=None: types.SimpleNamespace(is_capturing=lambda: False)
    torch.accelerator.current_accelerator = lambda check_available=False: (
        None if check_available and not state.gpus else torch.device("cuda")
    )


def install(module):
    global torch, SPECIAL
    torch = module
    targets = os.environ.get("STAND_IN_GPUS", "gfx1100").split(",")
    if (visible := os.environ.get("HIP_VISIBLE_DEVICES")) is not None:
        targets = [targets[int(n)] for n in visible.split(",") if n.isdigit() and int(n) < len(targets)]
    state.gpus = [Gpu(index, gfx) for index, gfx in enumerate(targets)]
    SPECIAL = special_calls()
    answer_for_the_gpus()
    watch_every_call()


class AroundImport:
    """`around` is given the function that executes a module, and the module."""

    def __init__(self, name, around):
        self.name, self.around = name, around
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        self.name = None
        spec = importlib.util.find_spec(name)
        self.name = name
        if spec:
            spec.loader.exec_module = functools.partial(self.around, spec.loader.exec_module)
        return spec


def with_gpus(execute, module):
    execute(module)
    install(module)


def without_gpus(execute, module):
    """bitsandbytes then loads its CPU library, which is the one that these tensors reach."""
    importlib.import_module("torch")
    available, torch.cuda.is_available, torch.version.hip = torch.cuda.is_available, lambda: False, None
    try:
        execute(module)
    finally:
        torch.cuda.is_available, torch.version.hip = available, HIP


if __name__ == "sitecustomize":
    AroundImport("torch", with_gpus)
    AroundImport("bitsandbytes", without_gpus)
