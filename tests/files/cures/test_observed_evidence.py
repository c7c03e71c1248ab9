"""What the cures rely on is seen in a real run."""

import pytest

from rocm_doctor.files.cures import proposals
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import JOB_RULES
from tests.support.jobs import LANGUAGE_MODEL
from tests.support.observed import observed

CUT = f"""{LANGUAGE_MODEL}\
def collate(rows):
    texts = ["say " * 40 + r["completion"] + " </s>" for r in rows]
    batch = tokenizer(texts, truncation=True, max_length=43, return_tensors="pt")
    return {{**batch, "labels": batch["input_ids"].masked_fill(batch["input_ids"] <= 3, -100)}}

optimizer = torch.optim.AdamW(model.parameters())
torch.optim.lr_scheduler.StepLR(optimizer, 9).step()
for batch in torch.utils.data.DataLoader(rows, batch_size=4, collate_fn=collate):
    model(**batch).loss.backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_a_run_shows_the_true_length_and_the_line_of_the_step(training_python, tmp_path):
    (script := tmp_path / "train.py").write_text(CUT)
    words = [str(training_python), "train.py"]
    record, _status, output = observed(words, tmp_path)
    cured = {
        finding.id: proposals(finding, record, words, str(tmp_path))[0].contents[str(script)].decode()
        for finding in findings_of(JOB_RULES, record)
        if finding.severity == "error"
    }
    assert (record.last("longest_text"), record.last("special_tokens").spare) == (45, "<pad>")
    assert cured == {
        "answers-truncated": CUT.replace("max_length=43", "max_length=64"),
        "gradients-not-cleared": CUT + "    optimizer.zero_grad()\n",
    }
    (warning,) = [line for line in output.splitlines() if "before `optimizer.step()`" in line]
    assert warning.startswith(f"{script}:")
