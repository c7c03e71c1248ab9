"""A command that starts a job. Its options override the script's defaults, or the configuration's values."""

import re
from collections.abc import Iterator, Sequence

from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import Need, Setting
from rocm_doctor.files.model_uses import Entry, model_use, settings_of, typed
from rocm_doctor.files.scope import Scope, Word
from rocm_doctor.tables.tutorials import frameworks, package_of

_OF_THE_LAUNCHER = ("nproc_per_node", "num_processes", "num_gpus")
_SHARDS = ("config_file", "use_deepspeed", "use_fsdp")
_OF_LLAMA_FACTORY = {"stage", "finetuning_type"}  # Its src/train.py is often started without its command.
_FIELD_PARSERS = ("HfArgumentParser", "TrlParser")
_TRAINS = ("train", "sft", "pt", "rlhf", "dpo", "grpo", "kto")


def is_launcher(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*|torchrun|.*\.py", program) or package_of(command=program))


def read_launch(scope: Scope, words: Sequence[Word], own: dict[str, Word], place: Place) -> None:
    program, texts = words[0].text.rpartition("/")[2], [word.text for word in words]
    if package := package_of(command=program):
        scope.job.needs.append(Need(package, place))
    if texts[1:2] == ["-c"]:
        if words[2:] and words[2].inner:
            scope.apart().read("python", words[2].inner())
        return
    framework = next((name for name, row in frameworks().items() if program in row.commands), "script")
    entries = list(_options(words[1:]))
    if (count := (scope.variables | own).get("NPROC_PER_NODE")) and framework == "ms-swift":
        entries.append(("nproc_per_node", typed(count.text), count.place))
    settings = settings_of(framework, entries)
    child = scope.apart()
    child.arguments = {setting.name: setting for setting in settings}
    if program == "deepspeed" or any(name in child.arguments for name in _SHARDS):
        child.arguments.setdefault("fsdp", Setting(framework, "fsdp", None, place, {}))
    named = [text.rpartition("=")[2] for text in texts]
    scripts = [name for name in named if kind_of(name) == "python"][:1]
    configs = [name for name in named if kind_of(name) == "yaml"] if not scripts or program == "accelerate" else []
    known, called = len(scope.job.uses), len(scope.job.calls)
    followed = [name for name in (*scripts, *configs) if child.follow(name, place)]
    # Such a parser takes the fields of a library's classes, which the script does not spell out.
    takes_any = any(name.endswith(_FIELD_PARSERS) for name, _place in scope.job.calls[called:])
    for name in named if takes_any and not configs else ():
        if kind_of(name) in ("yaml", "json"):
            child.follow(name, place)
    has_read_them = bool(scripts) and scripts[0] in followed and not takes_any
    scope.job.settings += [s for s in settings if not has_read_them or s.name in _OF_THE_LAUNCHER]
    trains = (
        texts[1] in _TRAINS if framework != "script" and words[1:] else "per_device_train_batch_size" in child.arguments
    )
    if framework == "script" and child.arguments.keys() >= _OF_LLAMA_FACTORY:
        framework = "llama-factory"
    if len(scope.job.uses) == known and trains and (use := model_use(framework, child.arguments.values())):
        scope.job.uses.append(use)


def _options(words: Sequence[Word]) -> Iterator[Entry]:
    for index, word in enumerate(words):
        found = re.fullmatch(r"(--)?([a-z_][\w-]*)(?:=(.*))?", word.text)
        if not found or not (found[1] or found[3] is not None):
            continue
        name, place = found[2].replace("-", "_"), word.place._replace(key=word.place.tail)
        following = words[index + 1] if index + 1 < len(words) else None
        if found[3] is not None:
            spot, skip = place.tail, len(word.text) - len(found[3])
            is_plain = spot and spot.text[:skip] == word.text[:skip]
            value = spot._replace(start=spot.start + skip, text=spot.text[skip:]) if spot and is_plain else None
            yield (
                name,
                typed(found[3]),
                place._replace(value=value, expression=value, tail=place.tail if found[1] else None),
            )
        elif following and not following.text.startswith("-") and kind_of(following.text) != "python":
            first, last = place.whole, following.place.whole
            both = first._replace(end=last.end) if first and last else None
            yield name, typed(following.text), following.place._replace(key=place.key, whole=both)
        else:
            yield name, True, place._replace(value=None, expression=None)
