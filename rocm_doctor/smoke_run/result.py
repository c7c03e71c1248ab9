"""The document that a smoke run ends in. docs/smoke.md describes its JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.row_account import RowAccount
from rocm_doctor.core.runs.scores import Scores, confusion, loss_margin, predictions, score
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.core.text import size
from rocm_doctor.core.versions import numbers
from rocm_doctor.recipes.trainer.protocol import Savings
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import ROW_RULES, USE_RULES
from rocm_doctor.smoke_run.gates import Gate, judge, mechanics_hold, too_short
from rocm_doctor.smoke_run.used_rows import settled


class TrainingFigures(msgspec.Struct, frozen=True, kw_only=True):
    rows: int
    steps: int
    batch: int
    accumulation: int
    checkpointing: bool
    learning_rate: float
    seconds: float
    tokens_per_second: float
    longest_row: int = 0  # In tokens.


class Baseline(msgspec.Struct, frozen=True):
    """The score of always answering with the commonest label of the evaluated rows."""

    label: str
    accuracy: float


class Answered(msgspec.Struct, frozen=True):
    text: str
    earlier: list[dict[str, str]]
    expected: str
    before: str
    after: str


class SmokeResult(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    verdict: Literal["pass", "fail"] = "fail"
    outcome: Literal["passed", "failed", "undecided", "not-run"] = "not-run"
    summary: str
    recipe: str
    model: str
    model_type: str | None = None
    data: str | None = None  # None: the built-in sentences.
    device: str | None = None
    device_name: str | None = None
    dtype: str | None = None
    four_bit: bool = False
    seed: int = 0
    seconds: float = 0.0
    download_seconds: float = 0.0
    before: Scores = Scores()
    after: Scores = Scores()
    gates: tuple[Gate, ...] = ()
    findings: tuple[Finding, ...] = ()
    not_proven: tuple[str, ...] = ()
    next_command: str | None = None
    labels: tuple[str, ...] = ()
    confusion: list[list[int]] = []
    losses: tuple[float, ...] = ()
    training: TrainingFigures | None = None
    peak_ram_bytes: int | None = None
    peak_vram_bytes: int | None = None
    versions: dict[str, str] = {}
    folder: str | None = None
    files: tuple[str, ...] = ()  # In that folder.
    earlier: tuple["SmokeResult", ...] = ()  # The runs that passed before this one.
    prompt: str | None = None  # As the model read it, before and after.
    baseline: Baseline | None = None
    loss_margin: float | None = None  # Of the change in held-out loss, at 95%.
    answers: tuple[Answered, ...] = ()
    rows: RowAccount | None = None
    savings: Savings | None = None
    estimated_vram_bytes: int | None = None
    random_weights: bool = False  # This is the run at real shapes.
    shapes_skipped: str | None = None  # Why that run was not made, though the model was not on disk.

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


def _proven(record: Record) -> str:
    hardware, job = record.observed.hardware, record.job
    model = _("a tiny random model of the Gemma 4 architecture") if job.build_tiny else record.model_id
    device = hardware.name if hardware and hardware.device != "cpu" else _("the CPU")
    if record.job.ranks > 1:
        device = _("{device} in {ranks} processes").format(device=device, ranks=record.job.ranks)
    dtype = _("{dtype} with 4-bit weights").format(dtype=job.dtype) if job.four_bit else job.dtype
    if record.scored_only:
        message = _("The adapter in {adapter} passes on the test rows, on top of {model}.")
        return message.format(adapter=job.adapter, model=model)
    if job.shapes and (training := _training(record)) and (memory := record.observed.memory):
        message = _(
            "Random weights in the shapes of {model} train on {device} in {dtype}: {speed:,.0f} tokens per second "
            "and {peak} of VRAM (estimated: {estimate}), with {batch} × {accumulation} rows of up to {length} tokens."
        )
        return message.format(
            model=model,
            device=device,
            dtype=dtype,
            speed=training.tokens_per_second,
            peak=size(memory.vram_bytes or 0),
            estimate=size(record.estimated_vram_bytes or 0),
            batch=training.batch,
            accumulation=training.accumulation,
            length=training.longest_row,
        )
    return _("This environment fine-tunes {model} on {device} in {dtype}.").format(
        model=model, device=device, dtype=dtype
    )


def _not_proven(record: Record) -> Iterator[str]:
    hardware, loaded = record.observed.hardware, record.observed.loaded
    for finding in findings_of(USE_RULES, record):
        if finding.id == "class-never-predicted":
            yield _("That the adapter knows every class: it never answers {labels}.").format(
                labels=", ".join(finding.subject[:10])
            )
    if record.scored_only:
        yield _("Training in this environment: the adapter was only scored.")
        return
    if hardware and hardware.device == "cpu":
        yield _("Training on a GPU: this ran on the CPU.")
    elif hardware and hardware.backend != "rocm":
        yield _("Training with ROCm: this GPU is not AMD's.")
    if hardware and hardware.device != "cpu" and numbers(record.observed.versions.get("transformers", "")) >= (5, 27):
        yield _(
            "The kernels that transformers fetches from the hub for your own scripts: this run had them off. "
            "USE_HUB_KERNELS=0 does the same for any script."
        )
    if record.job.shapes:
        yield _("Learning, the real tokenizer, and the real weights, which may overflow where random ones do not.")
    elif record.job.build_tiny:
        yield _("A real Gemma 4: its weights, its tokenizer and whether it fits.")
    elif loaded and not loaded.model_type.startswith("gemma4"):
        yield _("Gemma 4: this model has another architecture.")


def _doubt(record: Record) -> Finding:
    trained, after = record.observed.trained, record.observed.after
    if trained and after and too_short(record):
        message = _(
            "The run was too short to tell whether the model learns: {steps} steps where the recipe wants {least}, "
            "and {rows} rows evaluated. Nothing points to a fault in the environment."
        )
        message = message.format(steps=trained.steps, least=record.min_steps, rows=after.rows)
        return Finding("smoke-too-short", "warning", message, layer="model")
    message = _(
        "A tiny random model did not learn this data, which may need a pretrained one. "
        "Nothing points to a fault in the environment."
    )
    return Finding("smoke-model-too-small", "warning", message, layer="model")


def _training(record: Record) -> TrainingFigures | None:
    trained, settings = record.observed.trained, record.observed.settings
    if not (trained and settings):
        return None
    return TrainingFigures(
        rows=record.train_rows,
        steps=trained.steps,
        batch=settings.batch,
        accumulation=settings.accumulation,
        checkpointing=settings.checkpointing,
        learning_rate=record.job.learning_rate,
        seconds=round(trained.seconds, 1),
        tokens_per_second=round(trained.tokens / trained.seconds, 1),
        longest_row=trained.longest_row,
    )


def _baseline(record: Record) -> Baseline | None:
    if not (record.job.labels and (evaluation := record.observed.after or record.observed.before)):
        return None
    ((label, count),) = Counter(record.truths[: evaluation.rows]).most_common(1)
    return Baseline(label, round(count / evaluation.rows, 4))


def _answers(record: Record) -> Iterator[Answered]:
    asking, before, after = record.observed.asking, record.observed.before, record.observed.after
    if asking and before and after:
        for question, was, now in zip(asking.questions, before.shown, after.shown, strict=False):
            yield Answered(question.text, question.earlier, question.expected, was, now)


def result_of(record: Record) -> SmokeResult:
    observed, job, gates, findings = record.observed, record.job, judge(record), list(record.findings)
    findings += [*(findings_of(ROW_RULES, record.account) if record.account else ()), *findings_of(USE_RULES, record)]
    failed = [gate for gate in gates if gate.status == "failed"]
    errors = [finding for finding in findings if finding.severity == "error"]
    outcome: Literal["passed", "failed", "undecided"] = "failed"
    if all(gate.passed for gate in gates):
        outcome, summary = "passed", _proven(record)
    elif any(gate.status == "undecided" for gate in gates):
        findings.append(_doubt(record))
        outcome, summary = "undecided", findings[-1].message
    elif failed:
        summary = _("This does not hold: “{title}” ({detail}).").format(title=failed[0].title, detail=failed[0].detail)
        if record.data and mechanics_hold(record):
            summary += " " + _("The training itself worked, so look at the data and the recipe's settings first.")
    else:
        summary = errors[0].message if errors else _("The run ended early.")
    guesses = predictions(observed.after.answers, job.labels) if observed.after and job.labels else []
    return SmokeResult(
        verdict="pass" if outcome == "passed" else "fail",
        outcome=outcome,
        summary=summary,
        recipe=record.recipe,
        model=record.model_id,
        model_type=observed.loaded.model_type if observed.loaded else None,
        data=record.data,
        device=observed.hardware.device if observed.hardware else None,
        device_name=observed.hardware.name if observed.hardware else None,
        dtype=job.dtype,
        four_bit=job.four_bit,
        seed=job.seed,
        seconds=round(record.seconds, 1),
        download_seconds=round(record.download_seconds, 1),
        before=score(observed.before, record.truths, job.labels),
        after=score(observed.after, record.truths, job.labels),
        gates=tuple(gates),
        findings=tuple(findings),
        not_proven=tuple(_not_proven(record)) if outcome == "passed" else (),
        labels=tuple(job.labels),
        confusion=confusion(guesses, record.truths, job.labels) if guesses else [],
        losses=tuple(round(loss, 4) for loss in observed.losses),
        training=_training(record),
        peak_ram_bytes=observed.memory.ram_bytes if observed.memory else None,
        peak_vram_bytes=observed.memory.vram_bytes if observed.memory else None,
        versions=observed.versions,
        folder=job.folder,
        prompt=observed.asking.prompt if observed.asking else None,
        baseline=_baseline(record),
        loss_margin=loss_margin(observed.before, observed.after) if observed.before and observed.after else None,
        answers=tuple(_answers(record)),
        rows=settled(record),
        estimated_vram_bytes=record.estimated_vram_bytes,
        random_weights=bool(job.shapes),
        savings=observed.savings if observed.trained else None,
    )
