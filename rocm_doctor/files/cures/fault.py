"""What a cure is given, and what it gives."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import WrittenJob
from rocm_doctor.core.findings import Finding, NewSetting
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.token_row import SpecialTokens
from rocm_doctor.files.correcting import try_edits
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import says
from rocm_doctor.files.saved_files import SavedFiles
from rocm_doctor.files.setting_edits import edits_for
from rocm_doctor.tables.matrix import load_tables

# Each has its reason, in one sentence. One without edits does not apply, and is passed over.
Cures = Iterator[tuple[str, Edits]]
TRAINER_ARGUMENTS = r"\w*TrainingArguments|(SFT|DPO|GRPO|KTO|ORPO|CPO|Reward)Config"
_IN_ANY_TRAINING = ("output_dir", "per_device_train_batch_size", "num_train_epochs")
_TOKENIZER = r"(?i)(tokeni[sz]er|\btok|processor)(\.(encode|encode_plus|batch_encode_plus))?$"


def together(*parts: Edits) -> Edits:
    """Join edits that make sense only if each of them can be made."""
    return sum(parts, ()) if all(parts) else ()


@dataclass
class Fault:
    """A finding, with the run that showed it and the files of the job."""

    finding: Finding
    record: JobRecord
    code: Code
    job: WrittenJob
    paths: Sequence[Path]
    files: SavedFiles

    @property
    def error(self) -> str:
        return "\n".join(self.finding.evidence)

    @property
    def special(self) -> SpecialTokens:
        return self.record.last("special_tokens") or SpecialTokens()

    def seen(self, purpose: str) -> list[ast.Call]:
        """List the calls on the lines where the run did this, such as "step"."""
        lines = (line for line in self.record.all("line") if line.purpose == purpose)
        return list(dict.fromkeys(call for line in lines for call in self.code.calls_at(line)))

    def tokenizer_calls(self) -> list[ast.Call]:
        """List those that were seen, or else all: a cached `map` is not run again."""
        spelt = [call for call in self.code.all(ast.Call) if says(call.func, _TOKENIZER) and call.args + call.keywords]
        spelt = [call for call in spelt if not says(call.func, r"(^|[._])(get|load|build|make|create)_|[a-z]Tokenizer")]
        seen = self.seen("tokenize")
        options = ("padding", "truncation", "max_length", "return_tensors", "add_special_tokens")
        others = [call for call in seen if any(k.arg in options for k in call.keywords)]
        others = [call for call in others if not says(call.func, "apply_chat_template$")]
        return [call for call in spelt if call in seen] or others or spelt

    def changed(self, *settings: NewSetting) -> Edits:
        """Change settings where they are written: in a flag, a configuration, a constant or a call."""
        return self.harmless(together(*(edits_for(new, self.job, self.finding.location) for new in settings)))

    def harmless(self, edits: Edits) -> Edits:
        """Give edits back if they change no other setting."""
        files = replace(self.files, texts=dict(self.files.texts))
        return edits if edits and try_edits(self.paths, load_tables(), files, self.job, set(edits)) else ()

    def trainer_given(self, **values: bool | int | str) -> Edits:
        """Give the Trainer these arguments, whether or not the job states them."""
        settings = [NewSetting((name,), value, beside=_IN_ANY_TRAINING) for name, value in values.items()]
        if edits := self.changed(*settings):
            return edits
        calls = self.code.calls(TRAINER_ARGUMENTS)
        if len(calls) != 1 or any(name in values for _file, name in self.job.read_back):
            return ()
        spot = self.code.spot(calls[0])
        return together(*(self.code.with_keyword(calls[0], name, spot.literal(v)) for name, v in values.items()))
