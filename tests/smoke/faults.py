"""Runs in the training interpreter. Each function breaks the libraries in one way."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
from peft import PeftModel, PeftModelForCausalLM
from transformers import PreTrainedModel
from trl import SFTTrainer


def _change_loss(change):
    """Of the real run only: the gradient check trains at a rate of zero."""
    original = SFTTrainer.compute_loss

    def compute_loss(self, model, inputs, *args, **kwargs):
        loss = original(self, model, inputs, *args, **kwargs)
        return change(self, inputs, loss) if self.args.learning_rate else loss

    SFTTrainer.compute_loss = compute_loss


def _after_saving(act):
    original = PeftModel.save_pretrained

    def save_pretrained(self, folder, **kwargs):
        original(self, folder, **kwargs)
        act(Path(folder, "adapter_model.safetensors"))

    PeftModel.save_pretrained = save_pretrained


def avx512_bf16_cpu():
    """No fault: on such a CPU, bitsandbytes repacks 4-bit weights for inference when a model first generates."""
    sys.modules["bitsandbytes.nn.modules"].has_avx512bf16 = lambda: True


def idle_optimizer():
    torch.optim.AdamW.step = lambda self, closure=None: None


def wrong_attention_gradient():
    original = torch.nn.functional.scaled_dot_product_attention

    def attention(query, key, value, *args, **kwargs):
        return original(query, key, value + 0.3 * (value - value.detach()), *args, **kwargs)

    torch.nn.functional.scaled_dot_product_attention = attention


def reentrant_checkpointing():
    original = SFTTrainer.__init__

    def init(self, model, config, **kwargs):
        config.activation_checkpointing_kwargs["use_reentrant"] = True
        original(self, model, config, **kwargs)

    SFTTrainer.__init__ = init


def nan_loss():
    _change_loss(lambda trainer, inputs, loss: loss * torch.nan if trainer.state.global_step == 2 else loss)


def nan_gradient_in_bf16():
    def poison(trainer, inputs, loss):
        if trainer.args.bf16:
            loss.register_hook(lambda gradient: gradient * torch.nan)
        return loss

    _change_loss(poison)


def _memory_for(rows):
    def allocate(trainer, inputs, loss):
        if len(inputs["input_ids"]) > rows and trainer.state.global_step == 1:
            raise torch.OutOfMemoryError("HIP out of memory. Tried to allocate 2.00 GiB.")
        return loss

    _change_loss(allocate)


def memory_for_two_rows():
    _memory_for(2)


def memory_for_nothing():
    _memory_for(0)


def slow_steps():
    _change_loss(lambda trainer, inputs, loss: time.sleep(0.4) or loss)


def hang():
    SFTTrainer.train = lambda self: time.sleep(600)


def library_error():
    def train(self):
        raise ImportError("Could not import module 'X'") from RuntimeError("operator torchvision::nms does not exist")

    SFTTrainer.train = train


def gpu_fault():
    def train(self):
        print(
            "Memory access fault by GPU node-1 (Agent handle: 0x5) on address 0x7f. Reason: Unknown.", file=sys.stderr
        )
        os.kill(os.getpid(), signal.SIGABRT)

    SFTTrainer.train = train


def killed_after_saving():
    def generate(*args, **kwargs):
        os.kill(os.getpid(), signal.SIGKILL)

    _after_saving(lambda file: setattr(PeftModelForCausalLM, "generate", generate))


def adapter_with_changed_bytes():
    _after_saving(lambda file: file.write_bytes(file.read_bytes()[:-400] + bytes(400)))


def truncated_adapter():
    _after_saving(lambda file: file.write_bytes(file.read_bytes()[:-400]))


def checkpoint_without_a_weight():
    original = PreTrainedModel.save_pretrained

    def save_pretrained(self, folder):
        kept = {name: weight for name, weight in self.state_dict().items() if "layers.1.mlp.up_proj" not in name}
        original(self, folder, state_dict=kept)

    PreTrainedModel.save_pretrained = save_pretrained
