"""One smoke run, from loading the model to reloading its adapter."""

import importlib.metadata
import json
import platform
import time
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer

from ...in_target import channel
from ...in_target.channel import Stop
from . import gradients, memory, stack, tiny
from .evaluate import LOSS_ROWS, RELOAD_ROWS, Evaluator
from .examples import Encoder, in_training_order, read_rows
from .protocol import Hardware, Job, Loaded, Reloaded
from .train import train

LIBRARIES = ("transformers", "peft", "trl", "datasets", "accelerate")
EVALUATION_SHARE = 0.15  # Of the time that is left after loading, for each of the two evaluations.
# What follows training, as a multiple of the first evaluation: adapters slow the second, and the reload repeats a part.
AFTERWARDS = 1.7
REST_FOR_EVALUATION = 0.9
MARGIN_SHARE = 0.02


def _hardware(device: str) -> Hardware:
    backend = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    return Hardware(device, torch.cuda.get_device_name() if device == "cuda" else platform.machine(), backend)


def _load(job: Job, train_rows: list[dict[str, str]]) -> tuple[Any, Encoder]:
    folder = Path(job.model)
    if job.build_tiny and not folder.exists():
        texts = [job.system, job.prompt, *(text for row in train_rows for text in row.values())]
        tiny.save_checkpoint(folder, texts, job.seed)
    config = json.loads((folder / "config.json").read_bytes())
    model_type = config.get("model_type", "")
    if not job.evaluate_only:
        channel.send(phase="gradients")
        head = config.get("head_dim") or config.get("hidden_size", 64) // config.get("num_attention_heads", 1)
        channel.send(agreement=gradients.check(job, is_gemma4=model_type.startswith("gemma4"), head=head // 2 * 2))
    channel.send(phase="load")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model, missing = stack.load_model(folder, job)
    encoder = Encoder(tokenizer, job)
    channel.send(loaded=Loaded(model_type, model.num_parameters(), missing, encoder.chat))
    return model, encoder


def _reload(base: Any, job: Job) -> Any:
    channel.send(phase="reload")
    try:
        return PeftModel.from_pretrained(base, Path(job.folder) / "adapter", torch_device="cpu")
    except Exception as error:
        channel.send(reloaded=Reloaded(error=f"{type(error).__name__}: {error}"[:300]))
        return None


def _smoke(job: Job) -> None:
    deadline = channel.STARTED + job.seconds * (1 - MARGIN_SHARE)
    train_rows = read_rows(job, "train")[: job.steps * job.batch]
    model, encoder = _load(job, train_rows)
    evaluator = Evaluator(encoder, [encoder.encode(row) for row in read_rows(job, "test")])

    channel.send(phase="before")
    share = 1 / (1 + AFTERWARDS) if job.evaluate_only else EVALUATION_SHARE
    before = evaluator.run(model, len(evaluator.examples), share * (deadline - time.monotonic()))
    channel.send(before=before)

    if job.evaluate_only:
        if not (model := _reload(model, job)):
            return
    else:
        channel.send(phase="train")
        model = stack.add_adapters(model, job)
        examples = in_training_order([encoder.encode(row) for row in train_rows], job)
        trained = train(model, encoder.tokenizer, examples, job, deadline - AFTERWARDS * before.seconds)
        # The trainer may have moved the model, as it does when accelerate is configured for the CPU.
        channel.send(phase="save", hardware=_hardware(model.device.type))
        model.save_pretrained(Path(job.folder) / "adapter", save_embedding_layers=False)
        channel.send(trained=trained)
        memory.release()  # The optimizer went with the trainer.

    channel.send(phase="after")
    # If the machine has slowed down meanwhile, both evaluations are cut to the same rows.
    after = evaluator.run(model, before.rows, REST_FOR_EVALUATION * (deadline - time.monotonic()), fewest=LOSS_ROWS)
    channel.send(before=before.first(after.rows), after=after)
    if job.evaluate_only:
        channel.send(reloaded=Reloaded(stack.digest(model)))
    elif model := _reload(model.unload(), job):
        again = evaluator.run(model, min(RELOAD_ROWS, after.rows), deadline - time.monotonic())
        channel.send(reloaded=Reloaded(stack.digest(model), again.answers))


def run(**fields: Any) -> None:
    job = Job(**fields)
    channel.send(versions={"torch": torch.__version__} | {name: importlib.metadata.version(name) for name in LIBRARIES})
    if job.gpu and not torch.cuda.is_available():
        channel.send(hardware=_hardware("cpu"))
        return
    channel.send(hardware=_hardware("cuda" if job.gpu else "cpu"))
    channel.keep_sending(lambda: {"memory": memory.peak()})
    if job.build_tiny:
        torch.set_num_threads(1)  # Its tensors are too small to share out.
    try:
        _smoke(job)
    except (RuntimeError, MemoryError) as error:
        if memory.ran_out(error):
            raise Stop("oom", str(error)[:300]) from error
        raise
    finally:
        channel.send(memory=memory.peak())
