"""The README.md of a saved adapter: what it is, how it must be asked, and code that does so. It holds no row."""

import json
import re
from string import Template

from rocm_doctor.core.models.recipe import HUB_ID
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.tables.recipes import BUILT_IN

DTYPES = {"bf16": "torch.bfloat16", "fp16": "torch.float16", "fp32": "torch.float32"}
QUANTIZATION = """
    quantization_config=transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=DTYPE
    ),"""
LOAD = "transformers.AutoModelForCausalLM.from_pretrained("
LOAD_PARTLY_IN_RAM = """savings.load_partly_in_ram(  # A larger GPU can load it with from_pretrained.
    transformers.AutoModelForCausalLM,"""
SHIPPED = (
    "The chat template of the tokenizer in this\nfolder writes it, so give that your bare text. "
    "Where a server loads the base model's tokenizer, point it at this one."
)
NOT_SHIPPED = "The code below writes it."


def _scores(result: SmokeResult) -> str:
    before, after = result.before, result.after
    if not (result.baseline and after.accuracy_interval):
        return f"On {after.rows} held-out rows, the loss went from {before.loss:.3f} to {after.loss:.3f}."
    low, high = after.accuracy_interval
    return (
        f"On {after.rows} held-out rows, accuracy went from {before.accuracy:.3f} to {after.accuracy:.3f} "
        f"(95% interval: {low:.2f} to {high:.2f}).\n"
        f"Always giving the commonest label scores {result.baseline.accuracy:.3f}."
    )


def model_card(record: Record, result: SmokeResult) -> str:
    job, asking, loaded = record.job, record.observed.asking, record.observed.loaded
    assert asking and loaded
    base = job.base or job.model
    on_hub = not job.build_tiny and bool(HUB_ID.fullmatch(base))
    values = {
        "base": base,
        "adapter": job.adapter,
        "earlier": asking.earlier,
        "most_tokens": asking.most_tokens,
        "stop_tokens": asking.stop_tokens,
    }
    shipped = job.format_version > 1 or not asking.template
    template = f"\ntokenizer.chat_template = {asking.template!r}" + " + tokenizer.get_chat_template()" * loaded.chat
    labels = json.dumps(job.labels, ensure_ascii=False)
    longest = max(map(len, re.findall("`+", f"``\n{asking.prompt}\n{labels}\n{values}")))
    fence = "`" * (longest + 1)  # The user's text cannot close it.
    return Template((BUILT_IN / "model-card.md.template").read_text(encoding="utf-8")).substitute(
        {name: repr(value) for name, value in values.items()},
        fence=fence,
        metadata=f"base_model: {base}\n" if on_hub else "",
        origin=f"`{base}`" if on_hub else "a model that is on no hub: keep a copy of the folder `BASE` below",
        scores=_scores(result),
        rendered=asking.prompt,
        labels=f"\nIt answers with one of these labels:\n\n{fence}json\n{labels}\n{fence}\n" if job.labels else "",
        dtype=DTYPES[job.dtype],
        import_savings="\nimport savings  # In this folder.\n" if job.partly_in_ram else "",
        load=LOAD_PARTLY_IN_RAM if job.partly_in_ram else LOAD,
        quantization=QUANTIZATION if job.four_bit else "",
        who_writes_it=SHIPPED if shipped else NOT_SHIPPED,
        set_template="" if shipped else template,
    )
