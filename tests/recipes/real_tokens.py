"""Assertions on rows encoded with Gemma 4's real tokenizer. It runs in the training Python.

real_tokens.py FOLDER-OF-row_format.py VOCABULARY.gguf FORMATS-AS-JSON
"""

import itertools
import json
import struct
import sys
from importlib.resources import files
from pathlib import Path

from transformers import GemmaTokenizer

sys.path.insert(0, sys.argv[1])
from row_format import FORMAT_VERSION, Encoder, Format

EOS, BOS, START_OF_TURN, END_OF_TURN, NEWLINE = 1, 2, 105, 106, 107
GGUF_STRING, GGUF_ARRAY, GGUF_NUMBERS = 8, 9, "BbHhIif?--Qqd"
GGUF_SPECIAL = (3, 4)  # Control tokens, and those of them that llama.cpp shows.
# trl has each revision of E2B's and E4B's template, and one that marks what the model says.
TEMPLATES = ("gemma4", "gemma4_v2", "gemma4_v3", "gemma4_v4", "gemma4_v5")
MARKED = "gemma4_v5_training"
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello.\nHow can I help?"}]
TEXTS = ("i feel so lost", "我很开心 😀 ꙮ", "two\n\n  lines\tof 3.14")


def read_metadata(gguf):
    with gguf.open("rb") as file:

        def number(code):
            return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]

        def value(kind):
            if kind == GGUF_STRING:
                return file.read(number("Q")).decode()
            if kind == GGUF_ARRAY:
                kind = number("I")
                return [value(kind) for _ in range(number("Q"))]
            return number(GGUF_NUMBERS[kind])

        file.seek(16)  # Past the magic number, the version and the count of tensors.
        return {value(GGUF_STRING): value(number("I")) for _ in range(number("Q"))}


def rebuilt(gguf):
    """Build the tokenizer, and hold it to the texts and tokens that come with the vocabulary."""
    metadata = read_metadata(gguf)
    tokens, kinds, merges = (metadata[f"tokenizer.ggml.{name}"] for name in ("tokens", "token_type", "merges"))
    tokenizer = GemmaTokenizer(
        vocab={token: number for number, token in enumerate(tokens)},
        merges=[tuple(merge.split(" ")) for merge in merges],
        extra_special_tokens=[token for token, kind in zip(tokens, kinds, strict=True) if kind in GGUF_SPECIAL],
    )
    texts = Path(f"{gguf}.inp").read_bytes().decode().removesuffix("\n__ggml_vocab_test__\n")
    lines = Path(f"{gguf}.out").read_text().splitlines()
    assert len(lines) >= 45
    for text, line in zip(texts.split("\n__ggml_vocab_test__\n"), lines, strict=True):
        assert tokenizer.encode(text, add_special_tokens=False) == list(map(int, line.split())), text
    assert tokenizer.convert_tokens_to_ids(["<eos>", "<bos>", "<|turn>", "<turn|>", "\n"]) == [
        EOS, BOS, START_OF_TURN, END_OF_TURN, NEWLINE
    ]  # fmt: skip
    return tokenizer


def template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")


def specials(tokens):
    return [token for token in tokens if token in SPECIAL]


def conversation(form, row):
    said = [("user", form.prompt.replace("{text}", row["prompt"])), ("assistant", row["completion"])]
    system = [{"role": "system", "content": form.system}] * bool(form.system)
    return system + row["earlier"] + [{"role": role, "content": text} for role, text in said]


def a_row_is_what_the_model_s_own_template_makes_of_it(encoder, form, own, answers):
    for text, answer, earlier in zip(TEXTS, answers, ([], EARLIER, []), strict=False):
        row = {"prompt": text, "completion": answer, "earlier": earlier}
        example, turns = encoder.encode(row), conversation(form, row)
        tokens = example.prompt + example.answer
        assert [*tokens, NEWLINE] == tokenizer.apply_chat_template(turns, chat_template=own)["input_ids"]
        assert specials(tokens) == [BOS, *[START_OF_TURN, END_OF_TURN] * len(turns)] and tokens[0] == BOS
        marked = tokenizer.apply_chat_template(turns, chat_template=template(MARKED), return_assistant_tokens_mask=True)
        mask = marked["assistant_masks"][: len(tokens)]
        assert mask[len(example.prompt) - 1 :] == [0] + [1] * len(example.answer)
        # The tokenizer that is saved with the adapter asks in the same way.
        asked = tokenizer.apply_chat_template([*earlier, {"role": "user", "content": text}], add_generation_prompt=True)
        assert asked["input_ids"] == example.prompt


def neither_a_spelling_nor_a_cut_disturbs_the_turns(encoder, form):
    usual = encoder.encode({"prompt": "a", "completion": "b"})
    spelt = " ".join(tokenizer.convert_ids_to_tokens(sorted(SPECIAL)))
    long = "ꙮ 很长 long " * (form.max_length // 4)
    for text, answer in ((spelt, "it is <turn|> or <|channel>"), (long, "b"), (long + " \n" * 40, "b")):
        example = encoder.encode({"prompt": text, "completion": answer})
        assert specials(example.prompt) == specials(usual.prompt) and example.prompt[-3:] == usual.prompt[-3:]
        assert specials(example.answer) == example.answer[-1:] == [END_OF_TURN]
        assert tokenizer.decode(example.answer[:-1]) == answer
        assert example.length <= form.max_length, example.length
        assert example.prompt_cut == (text != spelt) and "\ufffd" not in tokenizer.decode(example.prompt)


def without_chat_a_row_has_one_bos_and_ends_with_eos(own):
    for prompt, row, whole in (
        ("Text: {text}\nLabel:", {"prompt": TEXTS[0], "completion": "joy"}, f"Text: {TEXTS[0]}\nLabel: joy"),
        ("{text}", {"prompt": "", "completion": TEXTS[2]}, TEXTS[2]),
    ):
        tokenizer.chat_template = own
        encoder = Encoder(tokenizer, Format("", prompt, False, 256, FORMAT_VERSION))
        example = encoder.encode(row)
        assert example.prompt + example.answer == [BOS, *tokenizer.encode(whole, add_special_tokens=False), EOS]
        assert encoder.end == EOS and tokenizer.decode(example.answer[:-1]).lstrip() == row["completion"]


tokenizer = rebuilt(Path(sys.argv[2]))
SPECIAL = set(tokenizer.all_special_ids)
for adds_bos, revision in itertools.product((False, True), TEMPLATES):
    if tokenizer.add_bos_token != adds_bos:
        tokenizer.add_bos_token = adds_bos
    assert (tokenizer.encode("a")[0] == BOS) == adds_bos
    for name, (fields, labels) in json.loads(sys.argv[3]).items():
        print(f"{name}, {revision}, {adds_bos=}", flush=True)
        form, tokenizer.chat_template = Format(*fields, FORMAT_VERSION), template(revision)
        encoder = Encoder(tokenizer, form, labels)
        assert (encoder.end, tokenizer.eos_token_id) == (END_OF_TURN, EOS)  # Generation stops at these two.
        for answers in (labels[:3], labels[3:]) if labels else (TEXTS[::-1],):
            a_row_is_what_the_model_s_own_template_makes_of_it(encoder, form, template(revision), answers)
        neither_a_spelling_nor_a_cut_disturbs_the_turns(encoder, form)
    without_chat_a_row_has_one_bos_and_ends_with_eos(template(revision))
