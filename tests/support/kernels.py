"""A narrow model with Gemma 4's heads, and a way to inject faults into the trials."""

import json
import shutil

from tests.support import kernel_faults

NARROW = {
    "model_type": "gemma4_text", "hidden_size": 128, "vocab_size": 512, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 256, "global_head_dim": 512, "sliding_window": 32, "intermediate_size": 256,
    "num_experts": 4, "moe_intermediate_size": 64, "final_logit_softcapping": 30.0,
}  # fmt: skip


def narrow_model(folder):
    (model := folder / "narrow").mkdir()
    (model / "config.json").write_text(json.dumps(NARROW))
    return model


def injected(folder, *faults):
    """The variables under which an interpreter has them."""
    (site := folder / "faults").mkdir(exist_ok=True)
    shutil.copy(kernel_faults.__file__, site / "sitecustomize.py")
    return {"PYTHONPATH": str(site), "KERNEL_FAULTS": " ".join(faults)}
