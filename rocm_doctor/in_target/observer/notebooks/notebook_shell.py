"""IPython, set up as a notebook's kernel has it, with cells that are named and numbered as in the notebook's file."""

from __future__ import annotations

import linecache
import os
import re
import subprocess
import sys
import traceback
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell

from ..measuring import failures
from ..patching import around
from . import installs

_PACKAGE_MAGICS = ("pip", "uv", "conda", "mamba", "micromamba")
_KERNELS_MAGICS = ("autosave", "clear", "connect_info", "less", "man", "more", "qtconsole")  # They only show things.
_EXTENSIONS = ("rocm_doctor", "rocm_doctor_notebook")
_MAGIC_HEADS = re.compile(r"(\s*%%.*\n)*\s*")


class _Cell:
    name = source = ""
    in_hand = False  # Whether the code that was last transformed is this cell, or its body under a cell magic.
    failure: BaseException | None = None


class _Compiler(CachingCompiler):  # type: ignore[misc]
    """Gives the cell's name also to a body that `%%time` or `%%capture` compiles."""

    def get_code_name(self, *args: Any) -> Any:
        return _Cell.name if _Cell.in_hand else super().get_code_name(*args)

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> Any:
        return super().ast_parse(source, _Cell.name if _Cell.in_hand else filename, symbol)

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        if filename.startswith("<timed") and _Cell.in_hand:
            filename = _Cell.name
        return super().__call__(source, filename, *args, **kwargs)


def _keeping_line_numbers(transform: Any, lines: list[str]) -> tuple[bool, list[str]]:
    """IPython joins a `!` or `%` line with its continuations."""
    changed, new = transform(lines)
    after = next((at for at, (old, line) in enumerate(zip(lines, new), 1) if old != line), len(new))
    return changed, [*new[:after], *["\n"] * (len(lines) - len(new)), *new[after:]]


class NotebookShell(InteractiveShell):  # type: ignore[misc]
    """Runs cells, and prints a failure as plain Python does."""

    def prepare(self) -> None:
        self.compile = _Compiler()
        around(self.input_transformer_manager, "do_one_token_transform", _keeping_line_numbers)
        for name in _KERNELS_MAGICS:
            self.register_magic_function(lambda line: None, magic_name=name)
        self.register_magic_function(
            lambda line: installs.report(f"%rocm_doctor {line}".strip()), "line", "rocm_doctor"
        )
        for name in _PACKAGE_MAGICS:
            self._withhold_magic(name, lambda words, name=name: installs.withholds([name, *words]))
        for name in ("load_ext", "reload_ext", "unload_ext"):
            self._withhold_magic(name, lambda words, name=name: _about_the_doctor(name, words))
        self._withhold_magic("run", lambda words: installs.withholds(["python", *words]))

    def _withhold_magic(self, name: str, withholds: Any) -> None:
        """Some are loaded on first use, and older releases lack some."""
        original = getattr(self, "_find_with_lazy_load", lambda kind, name: self.find_line_magic(name))("line", name)

        def magic(line: str) -> Any:
            words = [word.strip("'\"") for word in line.split()]
            return None if withholds(words) else original(line) if original else self.system(f"{name} {line}")

        self.register_magic_function(magic, magic_name=name)

    def run_numbered(self, name: str, source: str) -> BaseException | None:
        """Run one cell, and return what it failed with, which has been printed."""
        _Cell.name, _Cell.source = name, source
        result = self.run_cell(source, store_history=True)
        self._fail(result.error_before_exec or result.error_in_exec)
        return _Cell.failure

    def transform_cell(self, raw_cell: str) -> str:
        before = _Cell.source.rstrip()[: -len(raw_cell.strip()) or None]
        _Cell.in_hand = _Cell.source.rstrip().endswith(raw_cell.strip()) and bool(_MAGIC_HEADS.fullmatch(before))
        if shell_cell := re.fullmatch(r"(\s*%%(?:script +\S*?)?(?:ba|z|da)?sh\b[^\n]*\n)(.*)", raw_cell, re.DOTALL):
            raw_cell = shell_cell[1] + installs.without_installs(shell_cell[2])
        code: str = super().transform_cell(raw_cell)
        if _Cell.in_hand:
            code = "\n" * before.count("\n") + code
            linecache.cache[_Cell.name] = (len(code), None, code.splitlines(True), _Cell.name)
        return code

    def system(self, cmd: str) -> None:
        """Run a `!` line without a pseudo-terminal, in which a child would colour its traceback."""
        captured = subprocess.PIPE if sys.stdout is not sys.__stdout__ else None
        command = self.var_expand(cmd, depth=1)
        sys.stdout.flush()
        done = subprocess.run(
            command, shell=True, executable=os.environ["SHELL"], stdout=captured, stderr=subprocess.STDOUT
        )
        sys.stdout.write((done.stdout or b"").decode(errors="replace"))
        self.user_ns["_exit_code"] = done.returncode

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        """Note a failure, even one that `%run` or `%%capture` only shows. A formatter passes in its own."""
        if exc_tuple:
            traceback.print_exception(*exc_tuple)
        else:
            self._fail(sys.exc_info()[1])

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def _fail(self, error: BaseException | None) -> None:
        if error is not None and _Cell.failure is None:
            _Cell.failure = error
            if not (isinstance(error, SystemExit) and not error.code):
                text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
                print(text, end="", file=sys.__stderr__, flush=True)
                failures.report(error, text)

    def init_virtualenv(self) -> None:
        """A kernel does not add the packages of VIRTUAL_ENV to its own."""

    def enable_gui(self, gui: Any = None) -> None:
        """There is no window to serve."""

    def ask_exit(self) -> None:
        """Notebooks call `exit()` to restart the kernel after an install, and then go on."""


def _about_the_doctor(magic: str, words: list[str]) -> bool:
    if ours := any(word in _EXTENSIONS for word in words):
        installs.report(" ".join([f"%{magic}", *words]))
    return ours
