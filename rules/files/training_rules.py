"""What a tutorial's training code asks of the libraries, the model and the GPU."""

import re
from difflib import get_close_matches
from posixpath import commonprefix

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import Dotted, Requested, Setting, WrittenJob
from rocm_doctor.core.findings import Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.versions import is_below, numbers, satisfies
from rocm_doctor.recipes.trainer.protocol import TEXT_PROJECTIONS
from rocm_doctor.rules.base import Findings, found_at, rule
from rocm_doctor.rules.files.needs import gemma4_files
from rocm_doctor.tables.removed_arguments import Removal, removal
from rocm_doctor.wheels.choice.ranking import best_build, has_bitsandbytes_library, hip_of

_PROJECTIONS = [
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
]
_TEXT_LAYERS = [f"model.language_model.layers.{index}.{name}" for index in range(42) for name in _PROJECTIONS]
_TOWER_WRAPPERS = [f"model.vision_tower.encoder.layers.0.{name}" for name in _PROJECTIONS] + [
    f"model.audio_tower.layers.0.self_attn.{name}_proj" for name in "qkv"
]
_GEMMA4_ID = re.compile(r"google/gemma-?4(-e?[0-9]+b)?(-(it|pt|instruct|chat|base))?", re.IGNORECASE)
_UNSLOTH = re.compile(r"unsloth\.|Fast\w*Model\.")
_OF_TRANSFORMERS = re.compile(
    r"^Auto(?!Pipeline|encoder)|For[A-Z]|Tokenizer"
)  # Other libraries have from_pretrained too.
_NEARLY_ALL = 0.999999  # Of the steps, rounded up. warmup_steps=1 would be one step.
_WITH_TOWERS = re.compile(r"gemma[-_]?4(?![0-9b]|-12b|unified)", re.IGNORECASE)


@rule("libraries")
def code_not_read(job: WrittenJob, case: Case) -> Findings:
    """Part of a file could not be parsed.

    The rest was judged without it. The doctor parses Python code with its own Python, and checks code with a syntax
    error, or with newer syntax, only for its install lines.

    Repair: Correct the line, or install the doctor on a newer Python.

    Source: Python's ast module
    """
    for error, place in job.unread:
        message = _("This does not parse, so it was not fully checked: {error}").format(error=error)
        advice = _("Correct it, or run the doctor on a Python as new as the one that the code is for.")
        yield found_at(place, "warning", message, advice)


@rule("libraries")
def trainer_api_changed(job: WrittenJob, case: Case) -> Findings:
    """The script was written for another release of the trainer.

    transformers and trl rename and remove arguments often, and tutorials are seldom updated.

    Repair: Run `rocm-doctor check FILE` on the script or notebook: it lists each removed argument with its
    replacement.

    Source: https://github.com/vllm-project/semantic-router/issues/3925
    """
    patched = {place.location.file for name, place in job.calls if _UNSLOTH.match(name)}  # It takes the old ones.
    for setting in job.settings:
        is_nested = setting.name.startswith("load_in_") and "quantization_config" in setting.siblings
        is_foreign = setting.name == "use_auth_token" and not _OF_TRANSFORMERS.search(setting.owner)
        removed = None if is_nested or is_foreign else removal(setting.callee, setting.name)
        if (
            removed
            and setting.place.location.file not in patched
            and (verdict := _verdict(removed, setting, job, case))
        ):
            severity, consequence = verdict
            message = _("{package} {since} removed {argument} from {callee}.")
            message = f"{message.format(callee=setting.callee, **removed._asdict())} {consequence}"
            edits = () if severity == "info" else without_removed(setting, removed, job)
            share = _NEARLY_ALL if setting.value == 1 else setting.value
            advice = removed.advice.replace("=0.1", f"={share}") if share else removed.advice
            if removed.argument == "warmup_ratio":
                advice += ". " + _("A value below 1 is a share of all the steps.")
            elif not edits and (removed.replacement or "").startswith("SFTConfig("):
                advice += ". " + _("Pass it to the trainer as args, in place of TrainingArguments.")
            yield found_at(setting.place, severity, message, advice, edits=edits)


def without_removed(setting: Setting, removed: Removal, job: WrittenJob) -> Edits:
    place, new = setting.place, removed.replacement or ""
    name, _equals, value = new.partition("=")
    code = place.expression.text if place.expression else ""
    is_a_choice = name in ("quantization_config", "attn_implementation") and code not in (
        "",
        "True",
        "False",
    )  # Such as args.load_in_4bit.
    if not new or (setting.value is False and "…" not in new and not is_a_choice):
        return place.removed()
    if moved := re.fullmatch(r"(\w+)\((\w+)=…\)", new):
        return _moved(setting, moved[1], moved[2], job)
    if name in setting.siblings or name == "fsdp_config" or not (renamed := place.renamed(name)):
        return ()
    if name == "warmup_steps" and setting.value == 1:
        return renamed + share if (share := place.set_to(_NEARLY_ALL)) and not place.same_key else ()
    if value == "…" or name == "warmup_steps":
        return renamed
    # The options of the quantization would have to move into its configuration too.
    has_options = name == "quantization_config" and any(
        key.startswith(("bnb_", "llm_int8")) for key in setting.siblings
    )
    if not place.expression or "…" in value or name == "hub_model_id" or has_options:
        return ()
    value = value.replace("'", place.expression.quote)
    if is_a_choice and re.fullmatch(r"[\w.]+", code):
        return renamed + place.expression.replaced(f"{value} if {code} else None")
    return renamed + place.expression.replaced(value) if setting.value is True else ()


def _moved(setting: Setting, callee: str, name: str, job: WrittenJob) -> Edits:
    """Move a trainer's argument into the file's one configuration: as it is written, if it means the same there."""
    place = setting.place
    there = [s for s in job.settings if s.callee == callee and s.place.location.file == place.location.file]
    if not there or any(other.siblings is not there[0].siblings for other in there):
        return ()
    if name in there[0].siblings:
        return place.removed() if setting.value is not None and there[0].siblings[name] == setting.value else ()
    code = place.expression.text if place.expression else ""
    variables = re.findall(r"(?<![\w.])[^\W\d]\w*", code)
    if code and "\n" not in code and all(setting.scope.get(v) is there[0].scope.get(v) for v in variables):
        added = there[0].place.beside_as_written(name, code)
    else:
        added = there[0].place.beside(name, setting.value) if isinstance(setting.value, str | int | float) else ()
    return added + place.removed() if added and place.removed() else ()


def _verdict(removed: Removal, setting: Setting, job: WrittenJob, case: Case) -> tuple[Severity, str] | None:
    """By the version that will be there once the install lines have run: the file's own, or else the nearest."""
    package, file = case.packages.get(removed.package), setting.place.location.file
    version = package.version if package else None

    def nearness(wanted: Requested) -> int:
        return len(commonprefix([file.split("/"), wanted.place.location.file.split("/")]))

    installs = [pair for pair in job.installed() if pair[1].requirement.name == removed.package]
    best = max((nearness(wanted) for _command, wanted in installs), default=0)
    nearest = [(command, wanted.requirement) for command, wanted in installs if nearness(wanted) == best]
    if any(is_below(wanted.specifier, removed.since) for _command, wanted in nearest):
        return None
    for command, wanted in nearest:
        if command.has("--upgrade") or wanted.url or not (version and satisfies(version, wanted.specifier)):
            return "error", _("The files install a later release.")
    if not version:
        return "warning", _("It is not installed, and the newest release lacks the argument.")
    if satisfies(version, f">={removed.since}"):
        return "error", _("{version} is installed.").format(version=version)
    return "info", _("The installed {version} still takes it.").format(version=version)


@rule("model")
def unknown_model(job: WrittenJob, case: Case) -> Findings:
    real_ids = case.tables.mistaken_ids
    known = {name.lower(): name for real, model in case.tables.models.items() for name in (real, *model.aliases)}
    for text, place in job.strings:
        severity: Severity = "error"
        if real := real_ids.get(text.lower()):
            message = _("There is no model {model} on the hub.")
        elif _GEMMA4_ID.fullmatch(text) and text.lower() not in known:
            # A warning, since Google may have released it after the tables were made.
            severity, message = "warning", _("{model} is not in the Gemma 4 line-up of the tables.")
            real = known[get_close_matches(text.lower(), known, n=1, cutoff=0)[0]]
        else:
            continue
        spelt_alone = place.value and place.value.text.strip("\"'\u201c\u201d\u2018\u2019") == text
        edits = place.set_to(real) if severity == "error" and spelt_alone else ()
        advice = _("The nearest real id is {model}.").format(model=real)
        yield found_at(place, severity, message.format(model=text), advice, edits=edits)


@rule("libraries")
def peft_gemma4_target(job: WrittenJob, case: Case) -> Findings:
    """The LoRA targets hit Gemma 4's vision and audio towers.

    Names such as q_proj also match wrapped layers of the towers, which peft refuses. q_proj.linear matches only the
    towers, so nothing is learnt from text. all-linear adds adapters there that never get a gradient.

    Repair: Use target_modules=r"(?!.*(vision|audio)).*\\.(q_proj|k_proj|v_proj|o_proj|gate_proj|up_proj|down_proj)"

    Source: https://github.com/unslothai/unsloth/pull/4807
    """
    text_only = any(name.startswith("Gemma4ForCausalLM") for name, _place in job.calls)
    files = set() if text_only else gemma4_files(job, _WITH_TOWERS)
    for setting in (setting for setting in job.settings if setting.place.location.file in files):
        if (setting.callee, setting.name) == ("LoraConfig", "target_modules") and (verdict := _target_fault(setting)):
            advice = _("Aim at the language model alone:")
            edits = setting.place.set_to(text_targets(setting.value))
            yield found_at(
                setting.place, *verdict, advice, f'target_modules=r"{text_targets(setting.value)}"', edits=edits
            )


def text_targets(targets: object) -> str:
    """Give a pattern for the language model's projections that were listed, or that a pattern matched anywhere."""
    layers = (*_TEXT_LAYERS[: len(_PROJECTIONS)], *_TOWER_WRAPPERS)
    matched = (layer for layer in layers if _selects(targets, layer) or _selects(targets, f"{layer}.linear"))
    names = list(dict.fromkeys(layer.rpartition(".")[2] for layer in matched))
    if isinstance(targets, tuple):
        names = [str(name).removesuffix(".linear") for name in targets]
    if not names or not all(name.isidentifier() for name in names):
        return TEXT_PROJECTIONS
    return rf"(?!.*(vision|audio)).*\.({'|'.join(names)})"


def _target_fault(setting: Setting) -> tuple[Severity, str] | None:
    excluded = setting.siblings.get("exclude_modules", ())
    if not isinstance(setting.value, str | tuple) or not isinstance(excluded, str | tuple):
        return None

    def hits(layers: list[str]) -> bool:
        return any(_selects(setting.value, layer) and not _selects(excluded, layer) for layer in layers)

    inner_layers = [f"{layer}.linear" for layer in _TOWER_WRAPPERS]
    if setting.value == "all-linear":
        if all(_selects(excluded, layer) for layer in inner_layers):
            return None
        return "warning", _(
            "all-linear also puts adapters on the vision and audio towers, where text never trains them."
        )
    if hits(_TOWER_WRAPPERS):
        return "error", _("These targets also match layers of the model's vision and audio parts, which peft refuses.")
    if hits(inner_layers) and not hits(_TEXT_LAYERS):
        return "error", _("These targets match only the vision and audio towers, so text would train nothing.")
    return None


def _selects(targets: object, layer: str) -> bool:
    """As peft does it: a string is a regular expression for the whole name, and a list holds endings."""
    if isinstance(targets, tuple):
        return any(layer == target or layer.endswith(f".{target}") for target in targets)
    if not isinstance(targets, str) or re.search(r"[*+}]\)+[*+{]", targets):  # Nested repeats can take for ever.
        return False
    try:
        return bool(re.fullmatch(targets, layer))
    except re.error:
        return False


@rule("model")
def gemma4_classification_head(job: WrittenJob, case: Case) -> Findings:
    """Gemma 4 has no class for sequence classification.

    AutoModelForSequenceClassification refuses Gemma 4's configuration in transformers 5.27.1 and earlier.

    Repair: Load it with AutoModelForCausalLM and train it to answer with the label, as `rocm-doctor smoke` does.

    Source: provoked with transformers 5.27.1
    """
    files = gemma4_files(job)
    for name, place in job.calls:
        if place.location.file in files and re.search(r"(AutoModel|Gemma4\w*)ForSequenceClassification\.from_", name):
            message = _("transformers has no class for sequence classification with Gemma 4.")
            advice = _("Load it with AutoModelForCausalLM and train it to answer with the label.")
            yield found_at(place, "error", message, advice)


@rule("model")
def reentrant_checkpointing(job: WrittenJob, case: Case) -> Findings:
    """Reentrant checkpointing gives Gemma 4 wrong gradients.

    Gemma 4's later layers reuse the keys and values of earlier ones, and reentrant checkpointing loses that path.
    Training looks normal, with gradients that are off by 25 to 30% on a small model.

    Repair: Set use_reentrant=False, which is the default.

    Source: measured with transformers 5.5.2 and 5.27.1
    """
    files = gemma4_files(job)
    for setting in job.settings:
        if setting.name == "use_reentrant" and setting.value is True and setting.place.location.file in files:
            message = _("Reentrant checkpointing gives Gemma 4 wrong gradients, without any error.")
            advice = _("Set use_reentrant to False.")
            yield found_at(setting.place, "error", message, advice, edits=setting.place.set_to(False))


@rule("libraries")
def bf16_emulated(job: WrittenJob, case: Case) -> Findings:
    lacking = next((gpu for gpu in case.training_gpus if gpu.bf16 is False), None)
    for setting in job.settings if lacking else ():
        text = setting.value.name if isinstance(setting.value, Dotted) else str(setting.value)
        switched_on = setting.name == "bf16" and (setting.value is True or "is_bf" in text)
        if lacking and (switched_on or (setting.name.endswith("dtype") and text.endswith("bfloat16"))):
            message = _("{gpu} has no bf16 in hardware, though torch says it has: it is slow there, and can crash.")
            advice = _("Use fp32, or fp16 with bf16=False.")
            yield found_at(setting.place, "warning", message.format(gpu=lacking.label), advice)


@rule("libraries")
def bnb_rocm_binary(job: WrittenJob, case: Case) -> Findings:
    floor = min(case.tables.bitsandbytes, key=numbers)
    for command, (wanted, place) in job.installed():
        if wanted.name == "bitsandbytes" and is_below(wanted.specifier, floor) and case.applies(wanted):
            needed = f"bitsandbytes>={case.tables.newest_bitsandbytes}"
            message = _("PyPI's bitsandbytes has no ROCm library before {version}.").format(version=floor)
            edits = () if command.tool == "lock" else place.with_bounds(f">={case.tables.newest_bitsandbytes}")
            yield found_at(place, "warning", message, _("Ask for {needed}.").format(needed=needed), edits=edits)
    asking = [s for s in job.settings if s.name in ("load_in_4bit", "load_in_8bit") and s.value is True]
    torch = case.snapshot.torch
    hip = torch.hip if torch else None
    if asking and not hip and (best := best_build(case)):
        hip = hip_of(case.tables, best.build)
    known = max(numbers(name) for release in case.tables.bitsandbytes.values() for name in release.libraries)
    if not hip or numbers(hip)[:1] > known[:1]:
        return
    for gpu in case.training_gpus:
        if gpu.known and gpu.runs_as and not has_bitsandbytes_library(case.tables, hip, [gpu.runs_as]):
            message = _("No release of bitsandbytes has code for {gpu} under HIP {hip}.").format(gpu=gpu.label, hip=hip)
            advice = _("Train without quantization, with a smaller model if need be.")
            yield from (found_at(setting.place, "error", message, advice) for setting in asking)
            return
