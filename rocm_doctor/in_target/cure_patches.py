"""The cures that no variable can give. Each is called with its module, right after that was imported.

They are copied into an environment's start-up hook and into exported scripts, so each stands by itself.
"""

from __future__ import annotations

from typing import Any


def attention_backend(torch: Any, backends: list[str], device: str, heads_above: int) -> None:
    """Only these of torch's attention kernels may serve heads of that size."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    original, allowed = (
        torch.nn.functional.scaled_dot_product_attention,
        [getattr(SDPBackend, name) for name in backends],
    )

    def scaled_dot_product_attention(query: Any, *others: Any, **named: Any) -> Any:
        if query.device.type != device or query.shape[-1] <= heads_above:
            return original(query, *others, **named)
        with sdpa_kernel(allowed):
            return original(query, *others, **named)

    torch.nn.functional.scaled_dot_product_attention = scaled_dot_product_attention


def plain_attention(torch: Any, device: str, heads_above: int) -> None:
    """Two products and a softmax in fp32, without any of torch's attention kernels."""
    original = torch.nn.functional.scaled_dot_product_attention

    def plain(
        query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, is_causal: bool = False,
        scale: float | None = None, enable_gqa: bool = False,
    ) -> Any:  # fmt: skip
        if enable_gqa:
            key, value = (states.repeat_interleave(query.shape[-3] // states.shape[-3], -3) for states in (key, value))
        scores = query.float() @ key.float().transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
        if attn_mask is not None:
            is_bool = attn_mask.dtype == torch.bool
            scores = scores.masked_fill(~attn_mask, -torch.inf) if is_bool else scores + attn_mask
        empty = scores.isneginf().all(-1, keepdim=True)  # A row of padding attends to nothing, and gives zeros.
        weights = scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)
        return (torch.nn.functional.dropout(weights, dropout_p) @ value.float()).to(value.dtype)

    def scaled_dot_product_attention(query: Any, *others: Any, **named: Any) -> Any:
        if query.device.type != device or query.shape[-1] <= heads_above or query.is_nested:
            return original(query, *others, **named)
        mixed = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False):
            output = plain(query, *others, **named)
        return output.to(torch.get_autocast_dtype(device)) if mixed else output

    torch.nn.functional.scaled_dot_product_attention = scaled_dot_product_attention


def no_fused_attention(torch: Any) -> None:
    for kernel in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kernel}_sdp")(False)


def prefer_rocblas(torch: Any) -> None:
    """Some releases take TORCH_BLAS_PREFER_HIPBLASLT=0 for "no preference"."""
    if torch.version.hip:
        torch.backends.cuda.preferred_blas_library("cublas")


def thin_products_in_fp32(torch: Any, device: str, widest: int) -> None:
    original = torch.nn.functional.linear

    def linear(input: Any, weight: Any, bias: Any = None) -> Any:
        if input.device.type != device or min(weight.shape) > widest or input.dtype == torch.float64:
            return original(input, weight, bias)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype
        with torch.autocast(device, enabled=False):
            return original(input.float(), weight.float(), bias if bias is None else bias.float()).to(dtype)

    torch.nn.functional.linear = linear


def experts_one_by_one(torch: Any) -> None:
    def looping(original: Any) -> Any:
        def grouped_mm(rows: Any, weights: Any, offs: Any = None, **named: Any) -> Any:
            if offs is None or (rows.dim(), weights.dim()) != (2, 3) or any(v is not None for v in named.values()):
                return original(rows, weights, offs=offs, **named)
            ends = offs.tolist()
            parts = [rows[start:end] @ weight for start, end, weight in zip([0, *ends], ends, weights)]
            return torch.cat([*parts, rows.new_zeros(len(rows) - ends[-1], weights.shape[-1])])

        return grouped_mm

    for owner, name in ((torch.nn.functional, "grouped_mm"), (torch, "_grouped_mm")):
        if hasattr(owner, name):
            setattr(owner, name, looping(getattr(owner, name)))


def unfused_adamw(torch: Any, foreach: bool) -> None:
    original = torch.optim.AdamW.__init__

    def __init__(self: Any, *given: Any, **named: Any) -> None:
        original(self, *given, **{**named, "fused": False, "foreach": foreach})

    __init__.__wrapped__ = original  # type: ignore[attr-defined]  # Libraries read its signature.
    torch.optim.AdamW.__init__ = __init__


def trl_loss_without(chunked_logprob: Any, switches: list[str]) -> None:
    for switch in switches:
        setattr(chunked_logprob, switch, False)


def copy_out_of_mapped_files(safetensors: Any) -> None:
    """Each tensor is copied to ordinary memory as it is read, so that the GPU never reads from the file's pages."""
    original = safetensors.safe_open

    def copied(value: Any) -> Any:
        return value.clone() if getattr(value, "is_cpu", False) else value

    class Copying:
        def __init__(self, inner: Any) -> None:
            self._inner = inner

        def __getattr__(self, name: str) -> Any:
            return getattr(self._inner, name)

        def __enter__(self) -> Any:
            return Copying(self._inner.__enter__())

        def __exit__(self, *error: Any) -> Any:
            return self._inner.__exit__(*error)

        def __getitem__(self, index: Any) -> Any:
            return copied(self._inner[index])

        def get_tensor(self, *given: Any, **named: Any) -> Any:
            return copied(self._inner.get_tensor(*given, **named))

        def get_slice(self, *given: Any, **named: Any) -> Any:
            return Copying(self._inner.get_slice(*given, **named))

    safetensors.safe_open = lambda *given, **named: Copying(original(*given, **named))
