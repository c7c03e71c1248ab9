"""Which models a script loads, and which of them it trains with what settings."""

import ast
import re

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import ModelUse
from rocm_doctor.files.formats.python_values import NOTHING, PythonValue, Values
from rocm_doctor.files.model_uses import Entry, model_use, settings_of
from rocm_doctor.tables.tutorials import text_of

_LOADS = re.compile(r"(.*\.)?(?!Peft|AutoPeft)\w*(Model|For[A-Z])\w*\.from_pretrained")
MODEL_KEYS = ("pretrained_model_name_or_path", "model_name", "model")
_HANDS_ON = ("get_peft_model", "prepare_model_for_kbit_training", "compile")
_OWN_METHODS = ("to", "cuda", "train", "eval", "bfloat16", "half")
_TRAINS_A_PART = re.compile(r"peft|lora|requires_grad|freez", re.IGNORECASE)


class ModelLoads:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._loads: dict[ast.Call, list[Entry]] = {}
        self._trained: dict[ast.Call | None, list[Entry]] = {}
        self._cast = set[ast.Call | None]()
        self.unnamed: list[Place] = []

    def see(self, call: ast.Call, name: str, entries: list[Entry]) -> None:
        values, callee = self._values, name.rpartition(".")[2]
        is_ours = callee == "load_partly_in_ram"  # It takes the model's class first.
        named = (keyword.value for keyword in call.keywords if keyword.arg in MODEL_KEYS)
        given = next(iter([*call.args[is_ours:], *named]), None)
        if isinstance(call.func, ast.Attribute) and callee in _OWN_METHODS:
            given = call.func.value
        model = values.of(given) if given else PythonValue()
        load, is_trainer = model.load, callee.endswith("Trainer")
        if given and (is_ours or _LOADS.fullmatch(name) or (is_trainer and isinstance(model.value, str))):
            last = call.keywords[-1] if call.keywords else given
            tail = None if is_trainer else values.excerpt.spot(values.end(last), values.end(last), "python")
            joint = values.place(last, given, model).joint
            spot = model.spot or values.spot(given)
            companions = values.readers.companions(given) if spot == values.spot(given) else ()
            place = values.excerpt.place(values.start(given))
            place = place._replace(value=spot, tail=tail, joint=joint, same_value=companions)
            self.unnamed += [place] * (not isinstance(model.value, str))
            implied = [("load_in_4bit", True, place)] * name.startswith(("Fast", "unsloth.Fast"))
            others = (entry for entry in entries if entry[0] not in MODEL_KEYS)
            load, self._loads[call] = call, [*implied, *others, ("model_name_or_path", model.value, place)]
        if callee in ("half", "bfloat16") or (
            callee == "to" and re.search("dtype|float|half", ast.unparse(call)[-80:])
        ):
            self._cast.add(load)
        if is_trainer or callee == "get_peft_model":
            parts = [values.of(part) for part in (*call.args[1:], *(keyword.value for keyword in call.keywords))]
            self._trained.setdefault(load, []).extend([*(entry for part in parts for entry in part.entries), *entries])
        if load and (load is call or callee in (*_HANDS_ON, *_OWN_METHODS)):
            values.results[call] = PythonValue(load=load)

    def uses(self, code: str) -> list[ModelUse]:
        if len(self._loads) == 1 and None in self._trained:  # It reached the trainer by a way that was not followed.
            self._trained.setdefault(next(iter(self._loads)), []).extend(self._trained[None])
        found = []
        for call, entries in self._loads.items():
            method = "load" if call not in self._trained else "lora" if _TRAINS_A_PART.search(code) else "full"
            launcher = [(s.name, s.value, s.place) for s in self._values.arguments.values() if s.name == "fsdp"]
            settings = settings_of("", [*launcher, *self._trained.get(call, []), *entries])
            if use := model_use("python", settings, method):
                given = {name: value for name, value, _place in entries}
                quantized = (
                    given.get("quantization_config", NOTHING) != NOTHING or "**" in given or "gguf_file" in given
                )
                use.bits = None if quantized and (use.bits or 0) > 8 else use.bits
                use.spread |= text_of(given.get("device_map", "")) in ("auto", "balanced", "sequential", "cpu", "meta")
                use.checkpointing = True if "gradient_checkpointing_enable" in code else use.checkpointing
                use.partly_in_ram = "keep_in_ram(" in code or "load_partly_in_ram(" in code
                use.needs_floats = call in self._cast or (len(self._loads) == 1 and ".merge_and_unload(" in code)
                found.append(use)
        return found
