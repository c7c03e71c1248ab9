"""What a tutorial's training code asks of the libraries, the model and the GPU."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.facts.removed_arguments import Removal, removal
from rocm_doctor.core.facts.user_file import Dotted, Setting, UserFile
from rocm_doctor.core.findings import Finding, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import numbers, satisfies
from rocm_doctor.recipes.trainer.protocol import TEXT_PROJECTIONS
from rocm_doctor.wheels.choice.ranking import best_build, has_bitsandbytes_library, hip_of

_PROJECTIONS = [
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
]
_TEXT_LAYERS = [f"model.language_model.layers.{index}.{name}" for index in range(42) for name in _PROJECTIONS]
_TOWER_WRAPPERS = [f"model.vision_tower.encoder.layers.0.{name}" for name in _PROJECTIONS] + [
    f"model.audio_tower.layers.0.self_attn.{name}_proj" for name in "qkv"
]
_GEMMA4 = re.compile(r"gemma[-_]?4(?![0-9b])", re.IGNORECASE)
_GEMMA4_ID = re.compile(r"google/gemma-?4(-e?[0-9]+b)?(-(it|pt|instruct|chat|base))?", re.IGNORECASE)
_WITH_TOWERS = re.compile(r"gemma[-_]?4(?![0-9b]|-12b|unified)", re.IGNORECASE)


def _uses_gemma4(tutorial: UserFile, kind: re.Pattern[str] = _GEMMA4) -> bool:
    return any(kind.search(text) for text, _place in (*tutorial.strings, *tutorial.calls))


def unread_code(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for error, place in tutorial.unread:
        message = _("This code does not parse, so only its install lines were checked: {error}").format(error=error)
        advice = _("Correct it, or run the doctor on a Python as new as the one that the code is for.")
        yield place.finding("code-not-read", "warning", message, advice)


def removed_arguments(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for setting in tutorial.settings:
        removed = removal(setting.callee, setting.name)
        if removed and (verdict := _verdict(removed, tutorial, case)):
            severity, consequence = verdict
            message = _("{package} {since} removed {argument} from {callee}.")
            message = f"{message.format(callee=setting.callee, **removed._asdict())} {consequence}"
            yield setting.place.finding("trainer-api-changed", severity, message, removed.advice)


def _verdict(removed: Removal, tutorial: UserFile, case: Case) -> tuple[Severity, str] | None:
    """By the version that will be there once the tutorial's own install lines have run."""
    package = case.packages.get(removed.package)
    version = package.version if package else None
    for command in tutorial.commands:
        for wanted, _place in command.wanted if command.verb == "install" else ():
            if wanted.name != removed.package:
                continue
            ceilings = [bound for bound in wanted.specifier if bound.operator in ("<", "<=", "==", "~=")]
            if any(
                numbers(b.version) < numbers(removed.since) or (b.operator == "<" and not b.contains(removed.since))
                for b in ceilings
            ):
                return None
            if command.has("--upgrade") or wanted.url or not (version and satisfies(version, wanted.specifier)):
                return "error", _("The file installs a release without it.")
    if not version:
        return "warning", _("It is not installed, and the newest release lacks the argument.")
    if satisfies(version, f">={removed.since}"):
        return "error", _("{version} is installed.").format(version=version)
    return "info", _("The installed {version} still takes it.").format(version=version)


def unknown_models(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    real_ids = case.tables.mistaken_ids
    known = {name.lower(): name for real, model in case.tables.models.items() for name in (real, *model.aliases)}
    for text, place in tutorial.strings:
        severity: Severity = "error"
        if real := real_ids.get(text.lower()):
            message = _("There is no model {model} on the hub.")
        elif _GEMMA4_ID.fullmatch(text) and text.lower() not in known:
            # A warning, since Google may have released it after the tables were made.
            severity, message = "warning", _("{model} is not in the Gemma 4 line-up of the tables.")
            real = known[get_close_matches(text.lower(), known, n=1, cutoff=0)[0]]
        else:
            continue
        advice = _("The nearest real id is {model}.").format(model=real)
        yield place.finding("unknown-model", severity, message.format(model=text), advice, layer="model")


def lora_targets(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    text_only = any(name.startswith("Gemma4ForCausalLM") for name, _place in tutorial.calls)
    for setting in tutorial.settings if _uses_gemma4(tutorial, _WITH_TOWERS) and not text_only else ():
        if (setting.callee, setting.name) == ("LoraConfig", "target_modules") and (verdict := _target_fault(setting)):
            advice = _("Aim at the language model alone:")
            yield setting.place.finding("peft-gemma4-target", *verdict, advice, f'target_modules=r"{TEXT_PROJECTIONS}"')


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
        return "error", _("These targets also match the towers' Gemma4ClippableLinear layers, which peft refuses.")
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


def classification_head(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for name, place in tutorial.calls if _uses_gemma4(tutorial) else ():
        if re.search(r"(AutoModel|Gemma4\w*)ForSequenceClassification\.from_", name):
            message = _("transformers has no class for sequence classification with Gemma 4.")
            advice = _("Load it with AutoModelForCausalLM and train it to answer with the label.")
            yield place.finding("gemma4-classification-head", "error", message, advice, layer="model")


def reentrant_checkpointing(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for setting in tutorial.settings if _uses_gemma4(tutorial) else ():
        if setting.name == "use_reentrant" and setting.value is True:
            message = _("Reentrant checkpointing gives Gemma 4 wrong gradients, without any error.")
            advice = _("Set use_reentrant to False.")
            yield setting.place.finding("reentrant-checkpointing", "error", message, advice, layer="model")


def bf16_without_hardware(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    lacking = next((gpu for gpu in case.training_gpus if gpu.bf16 is False), None)
    for setting in tutorial.settings if lacking else ():
        text = setting.value.name if isinstance(setting.value, Dotted) else str(setting.value)
        switched_on = setting.name == "bf16" and (setting.value is True or "is_bf" in text)
        if lacking and (switched_on or (setting.name.endswith("dtype") and text.endswith("bfloat16"))):
            message = _("{gpu} has no bf16 in hardware, though torch says it has: it is slow there, and can crash.")
            advice = _("Use fp32, or fp16 with bf16=False.")
            yield setting.place.finding("bf16-emulated", "warning", message.format(gpu=lacking.label), advice)


def quantization_without_library(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    asking = [s for s in tutorial.settings if s.name in ("load_in_4bit", "load_in_8bit") and s.value is True]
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
            yield from (setting.place.finding("bnb-rocm-binary", "error", message, advice) for setting in asking)
            return


RULES = (
    unread_code, removed_arguments, unknown_models, lora_targets, classification_head, reentrant_checkpointing,
    bf16_without_hardware, quantization_without_library,
)  # fmt: skip
