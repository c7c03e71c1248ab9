"""Each rule for a user's job: a case that triggers it, and the sound jobs that come nearest."""

import math

import pytest

from rocm_doctor.core.runs.forecast import forecast
from rocm_doctor.core.runs.job_record import (
    Checkpoint,
    JobRecord,
    Pulse,
    Schedule,
    SourceLine,
    StepTiming,
    TrainingProcess,
)
from rocm_doctor.core.runs.job_steps import Batch, TrainedModel, Update
from rocm_doctor.core.runs.token_row import SpecialTokens, TokenRow
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import JOB_RULES

PAD, EOS, BOS, TURN, NEWLINE = range(5)
GIB = 1 << 30


def words(count, start=10):
    return list(range(start, start + count))


def row(n, *, start=(BOS,), end=(EOS,), joint=(), prompt=True, width=24, limit=99, pad=PAD, left=False, mask=True):
    question = [*start, *words(4 + n % 9)]
    ids = [*question, *joint, *words(6, 50), *end][:limit]
    labels = [-100 if prompt and at < len(question) else token for at, token in enumerate(ids)]
    room = max(min(width, limit) - len(ids), 0)

    def padded(values, filler):
        return [filler] * room + values if left else values + [filler] * room

    return TokenRow(padded(ids, pad), padded(labels, -100), padded([1] * len(ids), 0) if mask else None)


def relabelled(change, **options):
    def make(n):
        plain = row(n, **options)
        return TokenRow(plain.ids, change(plain), plain.mask)

    return make


def job(rows=row, *, special=None, update=lambda step, rank: {}, batch=lambda step, rank: {}, ranks=1, **events):
    record = JobRecord(over=True)
    tokens = {"bos": BOS, "pad": PAD, "stops": [EOS], "special": [PAD, EOS, BOS, TURN], "bos_expected": True}
    events = {
        "model": TrainedModel("m", "gemma4"),
        "special_tokens": SpecialTokens(**tokens | (special or {})),
    } | events
    for rank in range(ranks):
        record.add(rank, "began", TrainingProcess("python", ranks, ranks))
        for step in range(1, 9):
            seen = {"loss": 1.0, "rows": [rows(4 * step + n) for n in range(4)], "digest": f"{step} {rank}"}
            record.add(rank, "batch", Batch(step, **seen | batch(step, rank)))
            facts = {
                "rate": 1e-3,
                "full_rate": 1e-3,
                "with_gradient": 4,
                "moved": True,
                "before": [step],
                "after": [step],
            }
            record.add(rank, "update", Update(step, "AdamW", **facts | update(step, rank)))
        for kind, values in events.items():
            for value in values if isinstance(values, list) else [values]:
                record.add(rank, kind, value)
    return record


def verdict(record):
    return {f.id: f.severity for f in findings_of(JOB_RULES, record) if f.severity != "info"}


def with_(**options):
    return lambda n: row(n, **options)


def block(n):
    ids = [*words(n % 7 + 1), EOS, BOS, *words(40)][:20]
    return TokenRow(ids, ids)


def every(**facts):
    return lambda step, rank: facts


SHIFTED = relabelled(lambda r: [*r.labels[1:], -100])
SOUND = {
    "prompt and answer": job(),
    "all tokens taught": job(with_(prompt=False)),
    "padded on the left": job(with_(left=True)),
    "no attention mask": job(with_(mask=False)),
    "padded with the stop token, by the mask": job(with_(pad=EOS), special={"pad": EOS}),
    "padded with the stop token, with no mask": job(with_(pad=EOS, mask=False), special={"pad": EOS}),
    "a turn ends with a token that no setting names": job(with_(end=(TURN, NEWLINE))),
    "blocks of running text": job(block),
    "a model without BOS": job(with_(start=()), special={"bos_expected": False}),
    "BOS opens each turn": job(with_(joint=(BOS,)), special={"bos_recurs": True}),
    "labels that the job's own loss shifts": job(SHIFTED, batch=every(labels_from="batch")),
    "not a language model": job(batch=every(rows=[])),
    "warm-up": job(update=lambda step, rank: {"rate": step * 1e-9, "moved": False}),
    "warm-up by hand": job(update=lambda step, rank: {"rate": step * 1e-9, "full_rate": step * 1e-9, "moved": False}),
    "adapters that the text does not reach, beside others": job(update=every(unreached=["vision"])),
    "a loss of NaN in one batch without labels": job(
        batch=lambda step, rank: {"loss": math.nan, "rows": [TokenRow([2, 9, 1], [-100] * 3)]} if step == 4 else {}
    ),
    "reentrant, where no keys are shared": job(sign="reentrant"),
    "two ranks": job(ranks=2),
    "shards": job(
        ranks=2,
        model=TrainedModel("m", sharded=True),
        update=lambda step, rank: {"after": [rank]},
        batch=every(digest=""),
    ),
    "local SGD": job(ranks=2, sign="ranks-apart-by-design", update=lambda step, rank: {"after": [rank]}),
    "a fast step that is mostly data": job(timing=[StepTiming(0.004, data=0.003)] * 5),
}
FAULTY = {
    "labels-all-masked": [(job(relabelled(lambda r: [-100] * len(r.ids)), batch=every(loss=math.nan)), "error")],
    "labels-misaligned": [
        (job(SHIFTED), "error"),
        (job(relabelled(lambda r: [-100, *r.labels[:-1]]), batch=every(labels_from="loss")), "error"),
        (job(relabelled(lambda r: [t if t < 0 else 900 for t in r.labels])), "warning"),
    ],
    "padding-in-loss": [
        (job(relabelled(lambda r: r.ids)), "warning"),
        (job(relabelled(lambda r: r.ids, mask=False)), "warning"),
        (job(relabelled(lambda r: r.ids, left=True)), "warning"),
    ],
    "answers-truncated": [
        (job(with_(limit=19)), "warning"),
        (job(with_(limit=14)), "error"),
        (job(with_(limit=19, prompt=False)), "warning"),
    ],
    "stop-token-not-learned": [
        (job(with_(end=())), "warning"),
        (job(with_(end=(), joint=(EOS,))), "warning"),
        (job(relabelled(lambda r: [-100 if t == EOS else t for t in r.ids], pad=EOS), special={"pad": EOS}), "error"),
    ],
    "bos-wrong": [
        (job(with_(start=(BOS, BOS))), "error"),
        (job(with_(start=())), "error"),
        (job(with_(start=(), left=True), model=TrainedModel("m", "llama")), "warning"),
        (job(with_(joint=(BOS,))), "warning"),
    ],
    "padding-waste": [(job(with_(width=200)), "warning")],
    "nothing-learns": [
        (job(update=every(with_gradient=0, outside=["lora_B"])), "error"),
        (job(update=every(with_gradient=0)), "error"),
        (job(update=every(moved=False)), "error"),
        (job(update=every(moved=False, rate=0, full_rate=0)), "error"),
        (job(update=every(moved=False, rate=0)), "error"),
        (job(update=every(moved=False, rate=0), sign="scheduled"), "warning"),
        (job(update=every(outside=["head"]), model=TrainedModel("m", trainable=5)), "warning"),
        (job(sign=["never-steps", "optimizer-made"]), "error"),
    ],
    "gradients-not-cleared": [(job(update=lambda step, rank: {"piled": step > 1}), "error")],
    "gradients-discarded": [(job(batch=every(starts_again=True)), "warning")],
    "reentrant-checkpointing": [
        (job(sign="reentrant", model=TrainedModel("m", shares_keys=True)), "error"),
        (job(sign="reentrant-unconnected", update=every(unreached=["lora_A"], with_gradient=0)), "error"),
    ],
    "nan-precision": [
        (job(batch=every(loss=math.inf)), "error"),
        (job(update=every(bad_gradient=["w"])), "error"),
        (job(update=every(bad_weight=["w"], dtype="float16")), "error"),
        (job(sign="steps-skipped"), "error"),
    ],
    "ranks-diverge": [
        (job(ranks=2, update=lambda step, rank: {"after": [step + rank / 1000]}), "error"),
        (job(ranks=2, update=lambda step, rank: {"before": [rank], "after": [rank]}), "warning"),
    ],
    "ranks-same-data": [(job(ranks=2, batch=lambda step, rank: {"digest": str(step)}), "error")],
    "input-bound": [(job(timing=[StepTiming(1, data=0.6)] * 5), "warning")],
    "gpu-oom": [(job(pulse=Pulse(1, GIB, 24 * GIB, 23 * GIB, 24 * GIB)), "warning")],
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_job_raises_nothing(name):
    assert verdict(SOUND[name]) == {}


@pytest.mark.parametrize(("id", "number"), [(id, n) for id, cases in FAULTY.items() for n in range(len(cases))])
def test_one_fault_gives_one_finding(id, number):
    record, severity = FAULTY[id][number]
    assert verdict(record) == {id: severity}


def test_a_finding_names_the_line_and_the_setting_of_its_trainer():
    line = SourceLine("train", "job.py", 7, "trainer.train()")
    (found,) = findings_of(JOB_RULES, job(with_(limit=14), line=line, schedule=Schedule(9, trainer="llamafactory")))
    assert (found.location.line, "cutoff_len" in found.fix.summary) == (7, True)


@pytest.mark.parametrize(
    ("kept", "free", "total", "full"), [(None, 50, 100, True), (2, 3, 2, False), (2, 2.5, 2, True)]
)
def test_the_forecast_and_the_disk(kept, free, total, full):
    record = job(
        schedule=Schedule(1000, evaluations=10, checkpoints=100, kept=kept),
        timing=[StepTiming(0.5)] * 9 + [StepTiming(30)],
        evaluation=20.0,
        checkpoint=Checkpoint(2, GIB),
        pulse=Pulse(1, 3 * GIB),
        ranks=2,
    )
    record.startup_seconds, record.disk_free = 60, int(free * GIB)
    whole = forecast(record)
    assert (whole.seconds, whole.peak_memory_bytes, whole.checkpoint_bytes) == (960, 6 * GIB, total * GIB)
    assert verdict(record) == ({"disk-full": "error"} if full else {})


def test_later_checkpoints_hold_a_longer_log():
    record = job(schedule=Schedule(1000, checkpoints=10, kept=2), checkpoint=Checkpoint(1, 5000, growth=20))
    assert forecast(record).checkpoint_bytes == (5000 + 20 * 900) + (5000 + 20 * 1000)


def test_little_ram_is_a_warning():
    record = job()
    record.ram_total, record.ram_least_free = 100 * GIB, 2 * GIB
    assert verdict(record) == {"host-oom": "warning"}


@pytest.mark.parametrize(("fault", "words"), [({"piled": True}, "7 of 7 steps"), ({"moved": False}, "but 8 steps")])
def test_a_step_counts_once_however_many_ranks_make_it(fault, words):
    (finding,) = findings_of(JOB_RULES, job(ranks=2, update=every(**fault)))
    assert words in finding.message
