"""The events of a job's processes are sorted by the training that they belong to."""

from rocm_doctor.core.runs.forecast import forecast
from rocm_doctor.core.runs.job_record import JobRecord, Schedule, StepTiming, TrainingProcess
from rocm_doctor.core.runs.job_steps import NotFinite
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import JOB_RULES


def train(record, pid, steps, rank=0, world=1):
    record.add(rank, "schedule", Schedule(steps), str(pid))
    record.add(rank, "began", TrainingProcess("python", world, pid=pid, waited=10), str(pid))
    record.add(rank, "timing", StepTiming(2), str(pid))


def test_ranks_share_a_stage_and_later_processes_have_their_own():
    record = JobRecord(startup_seconds=5)
    train(record, 1, 100)
    train(record, 3, 200, rank=1, world=2)
    train(record, 2, 200, rank=0, world=2)
    train(record, 4, 300)
    record.add(0, "not_finite", NotFinite(0, "merged"), "5")
    assert [(stage.schedule.steps, len(stage.events["began"])) for stage in record.stages] == [
        (100, 1),
        (200, 2),
        (300, 1),
    ]
    assert [len(stage.all("not_finite")) for stage in record.stages] == [0, 0, 1]
    assert (forecast(record).steps, forecast(record).seconds) == (600, 5 + 10 + 10 + 1200)


def test_what_concerns_the_whole_job_is_found_once():
    record = JobRecord(still_seconds=60, ram_total=100, ram_least_free=1)
    train(record, 1, 100)
    train(record, 2, 100)
    found = [sorted(finding.id for finding in findings_of(JOB_RULES, stage)) for stage in record.stages]
    assert found == [[], ["host-oom", "job-hangs"]]


def test_a_process_that_trained_and_never_left_has_vanished():
    record = JobRecord()
    train(record, 1, 100)
    assert record.vanished
    record.add(0, "left", 1, "its parent")
    assert not record.vanished
