"""The smoke run's job: check the gradients, evaluate, train, save, evaluate again and reload the adapter."""

import dataclasses
import hashlib
import importlib.metadata
import itertools
import json
import platform
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel

from ...in_target import channel
from ...in_target.channel import Stop
from ...in_target.cutting import beginning
from . import gradients, memory, random_weights, ranks, tiny
from .budget import train_until
from .evaluate import LOSS_ROWS, RELOAD_ROWS, Evaluator
from .lora_training import Training, adapter_weights, add_adapters, choose_rows, load_encoder, load_model, save_adapter
from .protocol import Hardware, Job, Loaded, Reloaded, Trained, Use
from .row_format import Example, Row, read_rows

LIBRARIES = ("transformers", "peft", "trl", "datasets", "accelerate")
EVALUATION_SHARE = 0.15  # Of the time that is left after loading, for each of the two evaluations.
# What follows training, as a multiple of the first evaluation: adapters slow the second, and the reload repeats a part.
AFTERWARDS = 1.7
REST_FOR_EVALUATION = 0.9
MARGIN_SHARE = 0.02
RANDOM_WEIGHTS_SECONDS = 12  # Of training.


def _hardware(device: str) -> Hardware:
    backend = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    return Hardware(device, torch.cuda.get_device_name() if device == "cuda" else platform.machine(), backend)


def _training(job: Job) -> Training:
    shared = {
        field.name: getattr(job, field.name) for field in dataclasses.fields(Training) if hasattr(job, field.name)
    }
    return Training(**shared, output=Path(job.folder, job.adapter))


def _build_model(job: Job, rows: list[Row]) -> None:
    if ranks.is_first() and not Path(job.model).exists():
        texts = [job.system, job.prompt, *(row[part] for row in rows for part in ("prompt", "completion"))]
        if job.shapes:
            random_weights.save_all_but_weights(Path(job.model), job.shapes, texts)
        else:
            tiny.save_checkpoint(Path(job.model), texts, job.seed)
    ranks.of_each("built")


def _load(job: Job, training: Training, chat: bool) -> Any:
    config = json.loads(Path(job.model, "config.json").read_bytes())
    if not job.evaluate_only:
        channel.send(phase="gradients")
        channel.send(agreement=gradients.check(training, config, job.ranks))
    channel.send(phase="load")
    model, missing = load_model(training, random_weights.RandomGemma4) if job.shapes else load_model(training)
    channel.send(loaded=Loaded(config.get("model_type", ""), model.num_parameters(), missing, chat))
    return model


def _classes(job: Job, rows: Iterable[Row]) -> Counter[str]:
    return Counter(row["completion"] if job.labels else "" for row in rows)


def _use(job: Job, encoded: list[tuple[Row, Example]]) -> Use:
    return Use(
        rows=dict(_classes(job, (row for row, _example in encoded))),
        cut=dict(_classes(job, (row for row, example in encoded if example.prompt_cut or example.answer_cut))),
        answers_cut=sum(example.answer_cut for _row, example in encoded),
        trimmed=sum(example.trimmed for _row, example in encoded),
        spelt=sum(example.spelt for _row, example in encoded),
    )


def _training_rows(job: Job, training: Training) -> tuple[list[Row], list[int]]:
    if job.evaluate_only:
        return [], []
    everything = read_rows(Path(job.folder, "train.jsonl"))
    rows, order = choose_rows(everything, training)
    channel.send(too_long=dict(_classes(job, everything) - _classes(job, rows)))
    return rows, order


def _digest(model: Any) -> str:
    summary = hashlib.sha256()
    for _name, weight in sorted(adapter_weights(model).items()):
        summary.update(weight.detach().float().cpu().numpy().tobytes())
    return summary.hexdigest()


def _trained(model: Any, examples: list[Example], ends: list[float], job: Job) -> Trained:
    """Sum up a training. A short one is timed over its later half, since the first steps also compile kernels."""
    steps = len(ends) - 1
    untimed = steps // 2 if job.shapes else 0
    lengths = [example.length for example in itertools.islice(itertools.cycle(examples), steps * job.batch)]
    return Trained(steps, ends[-1] - ends[untimed], sum(lengths[untimed * job.batch :]), _digest(model), max(lengths))


def _reload(base: Any, job: Job) -> Any:
    channel.send(phase="reload")
    try:
        return PeftModel.from_pretrained(base, Path(job.folder, job.adapter), torch_device="cpu")
    except Exception as error:
        channel.send(reloaded=Reloaded(error=beginning(f"{type(error).__name__}: {error}", 300)))
        return None


def _smoke(job: Job) -> None:
    deadline, training = channel.STARTED + job.seconds * (1 - MARGIN_SHARE), _training(job)
    (rows, order), test_rows = _training_rows(job, training), read_rows(Path(job.folder, "test.jsonl"))
    if job.build_tiny or job.shapes:
        _build_model(job, [rows[number] for number in dict.fromkeys(order)])
    encoder = load_encoder(training)
    encoded = {number: (rows[number], encoder.encode(rows[number])) for number in dict.fromkeys(order)}
    evaluator = Evaluator(encoder, test_rows, job.labels)
    tests = list(zip(test_rows, evaluator.examples, strict=True))
    channel.send(asking=evaluator.asking, planned_use=_use(job, [*encoded.values(), *tests]))
    model, examples = _load(job, training, encoder.chat), [encoded[number][1] for number in order]
    if job.shapes or not ranks.is_first():  # Nothing is to be evaluated or saved.
        channel.send(phase="train")
        model = add_adapters(model, training)
        deadline = min(deadline, time.monotonic() + RANDOM_WEIGHTS_SECONDS) if job.shapes else deadline
        ends = train_until(deadline, model, encoder.tokenizer, examples, training, job)
        channel.send(hardware=_hardware(model.device.type), trained=_trained(model, examples, ends, job))
        return

    channel.send(phase="before")
    share = 1 / (1 + AFTERWARDS) if job.evaluate_only else EVALUATION_SHARE
    before = evaluator.run(model, len(evaluator.examples), share * (deadline - time.monotonic()))
    began = time.monotonic()
    before.shown = evaluator.shown_answers(model, len(tests), share * (deadline - began))
    afterwards = AFTERWARDS * (before.seconds + time.monotonic() - began)
    channel.send(before=before)

    if job.evaluate_only:
        if not (model := _reload(model, job)):
            return
    else:
        channel.send(phase="train")
        model = add_adapters(model, training)
        ends = train_until(deadline - afterwards, model, encoder.tokenizer, examples, training, job)
        # The trainer may have moved the model, as it does when accelerate is configured for the CPU.
        channel.send(phase="save", hardware=_hardware(model.device.type))
        save_adapter(model, encoder.tokenizer, training)
        trained = _trained(model, examples, ends, job)
        seen = [encoded[number] for number in set(order[: trained.steps * job.batch])]
        channel.send(training_use=_use(job, seen), trained=trained)
        memory.release()  # The optimizer went with the trainer.

    channel.send(phase="after")
    # If the machine has slowed down meanwhile, both evaluations are cut to the same rows.
    after = evaluator.run(model, before.rows, REST_FOR_EVALUATION * (deadline - time.monotonic()), fewest=LOSS_ROWS)
    after.shown = evaluator.shown_answers(model, len(before.shown))
    channel.send(test_use=_use(job, tests[: after.rows]), before=before.first(after.rows), after=after)
    if job.evaluate_only:
        channel.send(reloaded=Reloaded(_digest(model)))
    elif model := _reload(model.unload(), job):
        again = evaluator.run(model, min(RELOAD_ROWS, after.rows), deadline - time.monotonic())
        channel.send(reloaded=Reloaded(_digest(model), again.answers))


def run(**fields: Any) -> None:
    job = Job(**fields)
    channel.send(versions={"torch": torch.__version__} | {name: importlib.metadata.version(name) for name in LIBRARIES})
    if job.gpu and not torch.cuda.is_available():
        channel.send(hardware=_hardware("cpu"))
        return
    if job.gpu:
        torch.cuda.init()  # Until then the count is amdsmi's, which can be 0 beside a working GPU.
    if job.gpu and torch.cuda.device_count() < job.ranks:
        raise Stop("raised", f"{job.ranks} GPUs were asked for, and torch sees {torch.cuda.device_count()}")
    ranks.join(job)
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
