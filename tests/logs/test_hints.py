import re

import pytest

from rocm_doctor.logs.hints import vocabulary
from rocm_doctor.logs.log_input import explain_text
from rocm_doctor.logs.weighing import STRONG
from rocm_doctor.rules.pages import pages

from .messages import FAULT, SITE, raised

LIBRARY = f"{SITE}/some_library/core.py"
NO_LINKER = "/usr/bin/ld: cannot find -lstdc++"
# Model-written, in wordings that no signature has.
GUESSED = [
    ("build-toolchain", NO_LINKER),
    ("build-toolchain", "gmake: *** No rule to make target 'hip'.  Stop."),
    ("build-toolchain", f'{NO_LINKER}\nTraceback (most recent call last):\n  File "/srv/a.py", line 1, in f\n    f()'),
    ("cuda-only-extension", raised("RuntimeError: Failed to dlopen libcuda.so.1", LIBRARY)),
    ("cuda-only-option", "ValueError: this kernel requires compute capability 9.0"),
    ("op-missing-on-rocm", raised("RuntimeError: this gemm was not built for the device", LIBRARY)),
    ("triton-kernel-limits", raised("RuntimeError: the tile exceeds the LDS", LIBRARY)),
    ("triton-conflict", raised("RuntimeError: ptxas fatal: unknown name", f"{SITE}/triton/compiler/compiler.py")),
    ("package-missing", raised("RuntimeError: The logger needs wandb. Run `pip install wandb`.", LIBRARY)),
    ("package-too-old", raised("RuntimeError: This needs a newer unsloth_zoo.", LIBRARY)),
    ("torch-too-old", raised("RuntimeError: Sharding works with torch >= 2.7.", LIBRARY)),
    ("rocm-lib-missing", "The program cannot start, since amdhip64_7.dll was not found."),
    ("gpu-oom", "MIOpen Error: Memory not available to allocate buffer"),
    ("user-code", raised("RuntimeError: CUDA tensors must be contiguous", LIBRARY)),
]


@pytest.mark.parametrize(("cause", "log"), GUESSED)
def test_the_words_of_an_error_give_a_guess(cause, log):
    first = explain_text(log).causes[0]
    assert (first.id, first.certainty) == (cause, "possible")


def test_a_detail_of_the_log_does_not_make_a_guess_likely():
    first = explain_text("kernel 6.6-microsoft-standard-WSL2\nHIP error: dxg adapter failed").causes[0]
    assert (first.id, first.certainty) == ("wsl-runtime", "possible")


def test_a_guess_does_not_join_the_causes_of_a_signature():
    assert explain_text(f"{NO_LINKER}\n{FAULT}").causes[0].id == "gpu-fault"
    assert not any("guess" in cause.message for cause in explain_text(f"{NO_LINKER}\n{FAULT}").causes)


@pytest.mark.parametrize(
    "log",
    [
        f"[WARNING] {NO_LINKER}",
        f"{NO_LINKER}\n{{'loss': 0.31, 'epoch': 0.5}}",
        "The cutlass kernels cannot be loaded, so the plain ones are used instead.",
        "Total number of unsupported CUDA function calls: 0",
        "hipcc 7.2, cmake 3.31, ninja 1.11, bitsandbytes 0.50, triton 3.6 on gfx1100",
        '  File "/srv/a.py", line 1, in f\n    check(hipcc, "failed")',
    ],
)
def test_what_is_no_failure_gets_no_guess(log):
    assert explain_text(log).faults == ()


def test_a_slip_of_the_script_is_not_read_for_its_words():
    assert [cause.id for cause in explain_text(raised("ValueError: upgrade to premium")).causes] == ["user-code"]


def test_a_program_that_a_library_cannot_start_is_not_the_scripts_file():
    frame = f'  File "{SITE}/triton/runtime/build.py", line 4, in _build\n    subprocess.check_call(command)\n'
    assert explain_text(f"{frame}FileNotFoundError: [WinError 2] no file").causes[0].id == "triton-needs-compiler"


def test_the_table_names_real_causes_and_uses_all_its_words():
    hints, words = vocabulary().hints, vocabulary().words
    assert {kind for hint in hints for kind in (*hint.said, hint.around) if kind} == set(words)
    assert {cause for hint in hints for cause in hint.suspects} <= set(pages())
    assert max(weight for hint in hints for weight in hint.suspects.values()) < STRONG
    assert [kind for kind, expression in words.items() if re.search(expression, "step 1", re.IGNORECASE)] == []
