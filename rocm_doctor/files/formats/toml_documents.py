"""TOML, with an error that has its place."""

import re
from typing import TypeVar

import msgspec

from rocm_doctor.files.excerpt import Excerpt, Malformed

Document = TypeVar("Document")


def parse_toml(excerpt: Excerpt, kind: type[Document]) -> Document:
    try:
        return msgspec.toml.decode(excerpt.text, type=kind)
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        line = re.search(r"at line (\d+)", str(error))
        key = re.search(r"([\w-]+)[^a-z]*`$", str(error))  # Of a value of the wrong type.
        at = excerpt.offset(int(line[1]) - 1) if line else excerpt.text.find(key[1]) if key else len(excerpt.text)
        raise Malformed(excerpt.place(max(at, 0)), error) from error
