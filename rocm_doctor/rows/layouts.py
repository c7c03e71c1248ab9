"""Which columns hold what, and so which form the rows have."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets

USUAL_NAMES = {
    "text": (
        "text", "sentence", "content", "review", "comment", "tweet", "message", "prompt",
        "文本", "内容", "句子", "评论",
    ),
    "label": (
        "label_text", "label_name", "label", "labels", "emotion", "sentiment", "category", "class", "target", "intent",
        "标签", "类别", "情绪", "情感",
    ),
    "prompt": ("prompt", "instruction", "question", "query", "input", "问题"),
    "context": ("input", "context"),
    "completion": ("completion", "response", "output", "answer", "回答", "答案"),
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "messages": ("messages", "conversations", "conversation"),
}  # fmt: skip
# The roles that each form needs, and those that it may have. The first that fits is taken.
FORMS = {
    "conversations": (("messages",), ("system",)),
    "pairs": (("prompt", "completion"), ("context", "system", "history")),
    "labelled": (("text", "label"), ()),
    "texts": (("text",), ()),
}
# Beside any other column, a text may well have its label or its answer there.
BESIDE_PLAIN_TEXTS = re.compile(r"id|idx|index|url|timestamp|date|meta|metadata|source|title|\(\d+\)")


@functools.lru_cache(1024)
def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip("\ufeff").strip().casefold())


class Naming(NamedTuple):
    """What the user has said of the columns."""

    roles: Mapping[str, list[str]] = {}
    tags: Mapping[str, str] | None = None  # Not None: it is LLaMA-Factory's description, with its names for turns.

    @classmethod
    def from_option(cls, option: str | None) -> "Naming":
        roles: dict[str, list[str]] = {}
        for pair in option.split(",") if option else ():
            role, equals, name = map(str.strip, pair.partition("="))
            if not equals or role not in USUAL_NAMES:
                message = _("--columns takes ROLE=COLUMN, such as text=body,label=kind. The roles are: {roles}.")
                raise InputError(message.format(roles=", ".join(USUAL_NAMES)))
            roles.setdefault(role, []).extend(filter(None, [name]))
        return cls(roles)

    def columns(self, role: str, keys: Iterable[str]) -> list[str]:
        if role in self.roles:
            return [column_key(name) for name in self.roles[role]]
        taken = {column_key(name) for names in self.roles.values() for name in names}
        usual = [name for name in USUAL_NAMES[role] if name in keys and name not in taken]
        return usual if role == "context" else usual[:1]

    def recognised(self, names: Iterable[str]) -> int:
        keys = set(map(column_key, names))
        return len(keys & {key for role in USUAL_NAMES for key in self.columns(role, keys)})


class Layout(NamedTuple):
    form: str
    roles: dict[str, list[str]]  # The keys of their columns.
    tags: Mapping[str, str] | None = None


def layout_of(file: str, names: list[str], naming: Naming, *, prefer_labels: bool) -> Layout:
    keys = set(map(column_key, names))
    shown = {"file": file, "columns": hide_secrets(", ".join(names))[:300]}
    if naming.tags is not None and not keys & {*naming.columns("completion", keys), *naming.columns("messages", keys)}:
        naming = Naming({"text": naming.roles.get("prompt") or naming.roles["messages"], "label": []})  # Pre-training.
    if naming.tags is None and (absent := [n for ns in naming.roles.values() for n in ns if column_key(n) not in keys]):
        raise InputError(_("{file} has no column called {name}. It has: {columns}.").format(name=absent[0], **shown))
    asked = {role for role, columns in naming.roles.items() if columns and role in USUAL_NAMES}
    for form in ("labelled", *FORMS) if prefer_labels else FORMS:
        needed, optional = FORMS[form]
        roles = {role: naming.columns(role, keys) for role in needed}
        if not all(keys.intersection(columns) for columns in roles.values()) or asked - {*needed, *optional}:
            continue
        used = {key for columns in roles.values() for key in columns}
        if form == "texts" and not asked and not all(map(BESIDE_PLAIN_TEXTS.fullmatch, keys - used)):
            continue
        # JSON rows may leave these out, so a later row can have one that the first rows lack.
        roles |= {
            role: naming.columns(role, {*keys, USUAL_NAMES[role][0], *USUAL_NAMES["context"]} - used)
            for role in optional
        }
        return Layout(form, roles, naming.tags)
    message = _(
        "It is not clear what to train on in {file}, whose columns are: {columns}. Say so with --columns: "
        "text=…,label=… or prompt=…,completion=… or messages=… or, for plain texts, text=…. "
        "In a file without a header, the columns are 1, 2, …"
    )
    raise InputError(message.format(**shown))
