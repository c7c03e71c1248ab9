"""What kind of model is trained, and what its tokenizer's special tokens mean."""

from __future__ import annotations

import functools
import re
import sys
import weakref
from typing import Any

from ..job_state import job
from ..patching import around, before, guarded, note_line, tell

_CAUSAL = re.compile("ForCausalLM|LMHeadModel|ForConditionalGeneration")
_SHARDED = re.compile("FullySharded|FSDP|DeepSpeed|Pipeline|Megatron|Parallel(Linear|Embedding)")
_NARROWEST_FIRST = ("float16", "bfloat16", "float32", "float64")
_tokenizers: list[Any] = []


class _Texts:
    longest = 0  # Tokens.


@functools.lru_cache(None)
def language_model() -> Any:
    """The one of transformers, under whatever wraps it."""
    modules = (m for m in job.model.modules() if hasattr(type(m), "config_class") and hasattr(m, "config"))
    return next(modules, None)


@functools.lru_cache(None)
def is_causal() -> bool:
    model = language_model()
    generates = any(_CAUSAL.search(kind.__name__) for kind in type(model).__mro__)
    return generates and not getattr(model.config, "is_encoder_decoder", False)


@functools.lru_cache(None)
def tokenizer() -> Any:
    """None where several differ, as a teacher's and a student's may."""
    given = getattr(job.trainer, "processing_class", None)
    given = getattr(given, "tokenizer", given)
    if hasattr(given, "eos_token_id"):
        return given
    alive = [found for found in (reference() for reference in _tokenizers) if found is not None]
    return alive[0] if len({(len(found), found.eos_token_id) for found in alive}) == 1 else None


def forget_model() -> None:
    for fact in (language_model, is_causal, tokenizer):
        fact.cache_clear()


def _chat(words: Any) -> str:
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    try:
        return str(words.apply_chat_template(turns, tokenize=False))
    except Exception:  # It has no template, or one that wants more.
        return ""


@guarded
def _report_special_tokens(model: Any, words: Any) -> None:
    """Nothing is encoded here, which would change the tokenizer's settings under the job."""
    stops = {words.eos_token_id}
    for config in (getattr(model, "generation_config", None), model.config):
        named = getattr(config, "eos_token_id", None)
        stops.update(named if isinstance(named, (list, tuple)) else [named])
    first, chat = words.bos_token, _chat(words)
    processor = getattr(getattr(words, "backend_tokenizer", None), "post_processor", None)
    added = getattr(words, "add_bos_token", False) or (first and processor and first in str(processor))
    unused = [token.content for number, token in words.added_tokens_decoder.items() if number not in stops]
    spare = (token for kind in ("pad", "unk", "reserved|unused") for token in unused if re.search(kind, token.lower()))
    special = {
        "spare": next((token for token in spare if not re.search("image|video|vision|audio", token)), ""),
        "bos": words.bos_token_id,
        "pad": words.pad_token_id,
        "stops": sorted(stops - {None}),
        "special": sorted(number for number, token in words.added_tokens_decoder.items() if token.special),
        "bos_expected": bool(first and (added or (chat.startswith(first) and chat.count(first) == 1))),
        "bos_recurs": bool(first and (chat.count(first) > 1 or words.bos_token_id in stops)),
    }
    tell(special_tokens=special)


def is_sharded(model: Any) -> bool:
    """Whether the ranks hold different parts of the model, or of its optimizer."""
    if model is None:
        return False
    spread = any(type(weight).__name__ == "DTensor" or hasattr(weight, "ds_id") for weight in model.parameters())
    return spread or any(_SHARDED.search(kind.__name__) for kind in set(map(type, model.modules())))


def _precision(autocast: str) -> str:
    """The narrowest type that the model computes in. accelerate enters its autocast only inside the model's call."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    mixed = {"fp16": "float16", "bf16": "bfloat16"}.get(getattr(state, "_shared_state", {}).get("_mixed_precision", ""))
    held = {str(weight.dtype) for weight in job.model.parameters()}
    return autocast or mixed or next((name for name in _NARROWEST_FIRST if f"torch.{name}" in held), "")


@guarded
def report(autocast: str) -> None:
    model = language_model()
    config = getattr(model, "config", None)
    trainable = [name for name, weight in job.model.named_parameters() if weight.requires_grad]
    facts = {
        "name": getattr(config, "_name_or_path", "") or type(job.model).__name__,
        "kind": getattr(config, "model_type", ""),
        "shares_keys": bool(getattr(getattr(config, "text_config", config), "num_kv_shared_layers", 0)),
        "sharded": is_sharded(job.model),
        "precision": _precision(autocast),
        "trainable": len(trainable),
        "first_trainable": trainable[:1],
    }
    tell(model=facts)
    if is_causal() and tokenizer() is not None:
        _report_special_tokens(model, tokenizer())


@guarded
def _note_length(encoded: Any) -> None:
    """Report the longest text so far. A fast tokenizer keeps what it has cut off as overflowing."""
    texts = getattr(encoded, "encodings", None) or ()
    cut = (sum(part.special_tokens_mask.count(0) for part in text.overflowing) for text in texts)
    longest = max((sum(text.attention_mask) + more for text, more in zip(texts, cut)), default=0)
    if longest > _Texts.longest:
        _Texts.longest = longest
        tell(longest_text=longest)


def _tokenize(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    encoded = original(*args, **kwargs)
    _note_length(encoded)
    return encoded


def follow_tokenizers(module: Any) -> None:
    kind = module.PreTrainedTokenizerBase
    before(kind, "__init__", lambda made, /, *args, **kwargs: _tokenizers.append(weakref.ref(made)))
    if job.instruments.tracing:
        before(kind, "__call__", lambda *args, **kwargs: None if job.passes else note_line("tokenize", each=True))
        around(kind, "__call__", _tokenize)
