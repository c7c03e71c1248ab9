"""Small random checkpoints of real architectures, saved the way real ones are."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

VOCABULARY = 1024
# Gemma 4's own order for the first three; its turn ends with <turn|>, not with <eos>.
SPECIAL = ["<pad>", "<eos>", "<bos>", "<|turn>", "<turn|>", "<|image|>", "<|audio|>", "<|video|>"]
MEDIA_TOKENS = {f"{kind}_token_id": SPECIAL.index(f"<|{kind}|>") for kind in ("image", "audio", "video")}
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ '<|turn>' + ('model' if turn.role == 'assistant' else turn.role) + '\n' + turn.content + '<turn|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|turn>model\n' }}{% endif %}"
)
SHAPE = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 1}
# With the default norms a frozen random model learns on some seeds only. These keep its logits wide, its attention
# soft, and the tokens' own embeddings audible above the random layers.
FINAL_NORM = 8.0
POST_NORMS = 0.05


def norm_weight(name: str, head_size: int) -> float:
    if name.endswith("q_norm.weight"):
        return float(head_size**-0.5)
    return POST_NORMS if ".post_" in name and "norm" in name else 1.0


def make_tokenizer(texts: Iterable[str], vocabulary: int = VOCABULARY) -> Any:
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([*texts, "system\nuser\nmodel\n"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>", chat_template=TEMPLATE
    )


def gemma4(vocabulary: int, heads: tuple[int, int]) -> Any:
    """Build a Gemma 4 with towers, per-layer embeddings, two kinds of attention, and shared keys and values."""
    tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma4Config(
        text_config={
            **SHAPE,
            "vocab_size": vocabulary,
            "vocab_size_per_layer_input": vocabulary,
            "hidden_size_per_layer_input": 16,
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "head_dim": heads[0],
            "global_head_dim": heads[1],
            "sliding_window": 32,
            "final_logit_softcapping": 30.0,
        },
        vision_config={
            **tower,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "intermediate_size": 32,
            "position_embedding_size": 16,
            "use_clipped_linears": True,
        },
        audio_config={**tower, "subsampling_conv_channels": [8, 4], "output_proj_dims": 16},
        **MEDIA_TOKENS,
    )
    model = transformers.Gemma4ForConditionalGeneration(config)
    for name, weight in model.named_parameters():
        if "language_model" in name and "norm" in name:
            is_final = name.endswith("language_model.norm.weight")
            torch.nn.init.constant_(weight, FINAL_NORM if is_final else norm_weight(name, heads[0]))
    return model


def llama(vocabulary: int, heads: tuple[int, int]) -> Any:
    config = transformers.LlamaConfig(**SHAPE, vocab_size=vocabulary, num_hidden_layers=2, head_dim=heads[0])
    return transformers.LlamaForCausalLM(config)


def save_checkpoint(
    folder: Path, texts: Iterable[str], seed: int, *, is_gemma4: bool = True, heads: tuple[int, int] = (16, 32)
) -> None:
    """Save a random model and its tokenizer. `heads` are the head sizes of the sliding and the full layers."""
    torch.manual_seed(seed)
    tokenizer = make_tokenizer(texts)
    model = (gemma4 if is_gemma4 else llama)(len(tokenizer), heads)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
