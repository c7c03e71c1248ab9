"""Compile the Triton kernels of a training step for a GPU that need not be here."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import tempfile
from typing import Any, Callable, Iterator
from unittest import mock

from .bench import Bench, NotHere
from .training_step import trl_losses


class _Recorder:
    """A stand-in for a kernel, which notes how it is launched."""

    def __init__(self, kernel: Any, launches: list[tuple[Any, dict[str, Any]]]) -> None:
        self.kernel, self.launches = kernel, launches

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *given, **named: self.launches.append(
            (self.kernel, {**dict(zip(self.kernel.arg_names, given)), **named})
        )


@contextlib.contextmanager
def _with_its_reason() -> Iterator[None]:
    """The compiler raises only "PassManager::run failed". It prints why, such as "unsupported target", from C++."""
    with tempfile.TemporaryFile() as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        except RuntimeError:
            printed.seek(0)
            reason = re.search(r"\berror: (.+)", printed.read().decode(errors="replace"))
            if not reason:
                raise
            raise RuntimeError(reason[1]) from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def compile_for(bench: Bench, gfx: str, cap: float | None) -> dict[str, Any]:
    if not importlib.util.find_spec("triton"):
        raise NotHere("Triton is not installed; a ROCm build of torch brings it")
    losses = trl_losses(cap)
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction, mangle_type
    from trl.kernels import chunked_logprob

    launches: list[tuple[Any, dict[str, Any]]] = []
    kernels = {name: _Recorder(k, launches) for name, k in vars(chunked_logprob).items() if isinstance(k, JITFunction)}
    with mock.patch.dict(vars(chunked_logprob), {**kernels, "_use_triton": lambda device: True}):
        targets = bench.random(4).long().abs()
        losses(bench.random(4, 64).requires_grad_(), bench.weight(2048, 64), targets).sum().backward()
    if not launches:
        raise NotHere("this trl launched no Triton kernel")
    bench.on_device()
    target = GPUTarget("hip", gfx, 64 if gfx.startswith(("gfx8", "gfx9")) else 32)
    for kernel, given in launches:
        fixed = {p.name: given[p.name] for p in kernel.params if p.is_constexpr or given[p.name] is None}
        signature = {name: "constexpr" if name in fixed else mangle_type(given[name]) for name in kernel.arg_names}
        options = {name: value for name, value in given.items() if name not in signature}
        with _with_its_reason():
            triton.compile(triton.compiler.ASTSource(kernel, signature, fixed), target=target, options=options)
    return {}
