"""Turn any framework's settings into a ModelUse. rules/data/tutorials/frameworks.toml has the spellings."""

from collections.abc import Iterable

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import ModelUse, Setting
from rocm_doctor.tables.tutorials import frameworks, text_of

Entry = tuple[str, object, Place]
_OFF = ("false", "none", "no", "", "0")


def settings_of(callee: str, entries: Iterable[Entry]) -> list[Setting]:
    """Turn entries into settings. Of two with one name, the later counts."""
    unique = {entry[0]: entry for entry in entries}
    siblings = {name: value for name, value, _place in unique.values()}
    return [Setting(callee, name, value, at._replace(setting=name), siblings) for name, value, at in unique.values()]


def typed(text: str) -> object:
    """A value of a command line or of YAML."""
    if "$" in text:
        return None
    if text.isascii() and text.isdigit() and len(text) < 12:
        return int(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def model_use(framework: str, settings: Iterable[Setting], method: str | None = None) -> ModelUse | None:
    """Describe the use of the model, or None if none is named. `method` is for a script, where no setting says."""
    common, own = frameworks()["python"], frameworks()[framework]
    fields = {key: name for keys in (common.keys, own.keys) for name, spellings in keys.items() for key in spellings}
    stated: dict[str, Setting] = {}
    for setting in settings:
        name = fields.get(setting.name)
        if name and (name not in stated or text_of(stated[name].value) in _OFF):
            stated[name] = setting
    values = own.defaults | {name: setting.value for name, setting in stated.items()}
    if not isinstance(model := values.get("model"), str) or not model.strip():
        return None

    def is_on(name: str) -> bool:
        return name in values and text_of(values[name]) not in _OFF

    def may_be_on(name: str) -> bool:
        return is_on(name) or (name in values and values[name] is None)

    def count(name: str) -> int | None:
        value = values.get(name)
        return value if isinstance(value, int) and not isinstance(value, bool) and 0 < value < 1 << 30 else None

    use = ModelUse(framework, stated, model)
    method = method or text_of(values.get("method", "lora"))
    if method == "load" or ("trains" in own.keys and not is_on("trains")):
        use.method = "load"
    else:  # LoRA's needs are the least of any method that is not known.
        is_full = method == "full" or (framework == "axolotl" and method == "")
        use.method = "full" if is_full and not may_be_on("partial") else "lora"
    if count("bits") or is_on("four_bit") or is_on("eight_bit"):
        use.bits = count("bits") or (4 if is_on("four_bit") else 8)
    elif any(map(may_be_on, ("bits", "four_bit", "eight_bit"))):
        use.bits = None
    elif text_of(values.get("dtype")).endswith(("float32", "fp32", ".float")):
        use.bits = 32
    use.attention = "flash_attention_2" if values.get("attention") is True else text_of(values.get("attention", ""))
    use.optimizer = text_of(values.get("optimizer", ""))
    use.length, use.batch, use.rank, use.accumulation = map(count, ("length", "batch", "rank", "accumulation"))
    if "no_checkpointing" in values:
        use.checkpointing = not is_on("no_checkpointing")
    elif values.get("checkpointing") is not None:
        use.checkpointing = is_on("checkpointing")
    use.padded, use.fused_loss, use.spread = is_on("padded"), may_be_on("fused_loss"), may_be_on("spread")
    return use
