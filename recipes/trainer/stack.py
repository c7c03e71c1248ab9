"""The training set-up. The real run and the gradient check both get theirs here, so the check speaks for the run."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, PrinterCallback
from trl import SFTConfig, SFTTrainer

from .protocol import Job, Settings
from .row_format import Example

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class OrderedTrainer(SFTTrainer):  # type: ignore[misc]
    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)


def load_model(folder: str | Path, job: Job) -> tuple[Any, list[str]]:
    """The model, and the weights that its checkpoint lacked."""
    device = torch.cuda.current_device() if job.gpu else "cpu"
    options: dict[str, Any] = {"dtype": DTYPES[job.dtype], "device_map": {"": device}}
    if job.four_bit:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=DTYPES[job.dtype],
        )
    # On a GPU, newer transformers would fetch kernels from the Hub unasked, and fail where it is offline, as here.
    model, info = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, use_kernels=False, **options)
    for module in model.modules():
        # On such a CPU, bitsandbytes would repack the weights for inference, after which they pass no gradient.
        if getattr(module, "support_avx512bf16_for_cpu", False):
            module.support_avx512bf16_for_cpu = False
    return model, sorted(info["missing_keys"])


def add_adapters(model: Any, job: Job) -> Any:
    # Some releases of transformers give the layers that borrow keys and values projections that they never call.
    unused = [
        f"{name}.{projection}"
        for name, module in model.named_modules()
        for projection in ("k_proj", "v_proj")
        if getattr(module, "is_kv_shared_layer", False) and getattr(module, projection, None) is not None
    ]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=job.rank,
        lora_alpha=job.alpha,
        lora_dropout=job.dropout,
        target_modules=job.targets,
        exclude_modules=unused or None,
    )
    torch.manual_seed(job.seed)
    return get_peft_model(model, config)


def adapter_weights(model: Any) -> dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if ".lora_" in name}


def digest(model: Any) -> str:
    summary = hashlib.sha256()
    for _name, weight in sorted(adapter_weights(model).items()):
        summary.update(weight.detach().float().cpu().numpy().tobytes())
    return summary.hexdigest()


def make_trainer(
    model: Any, tokenizer: Any, examples: list[Example], job: Job, settings: Settings, max_grad_norm: float = 1.0
) -> Any:
    fields = {field.name for field in dataclasses.fields(SFTConfig)}
    checkpointing = "activation_checkpointing" if "activation_checkpointing" in fields else "gradient_checkpointing"
    config = SFTConfig(
        output_dir=job.folder,
        use_cpu=not job.gpu,
        bf16=job.dtype == "bf16",
        fp16=job.dtype == "fp16" and job.gpu,
        max_steps=job.steps,
        per_device_train_batch_size=settings.batch,
        gradient_accumulation_steps=settings.accumulation,
        learning_rate=job.learning_rate,
        lr_scheduler_type="constant",
        weight_decay=0.0,  # Decay would change an adapter that got no gradient.
        max_grad_norm=max_grad_norm,
        max_length=None,
        completion_only_loss=True,
        seed=job.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,  # By default a NaN loss is logged as the mean of the earlier ones.
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=job.gpu,
        # Reentrant checkpointing gives wrong gradients where layers share keys and values.
        **{checkpointing: settings.checkpointing, f"{checkpointing}_kwargs": {"use_reentrant": False}},
    )
    columns = {
        "input_ids": [example.prompt + example.answer for example in examples],
        "completion_mask": [[0] * len(example.prompt) + [1] * len(example.answer) for example in examples],
    }
    trainer = OrderedTrainer(model, config, train_dataset=Dataset.from_dict(columns), processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)
    return trainer
