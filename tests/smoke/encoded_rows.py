"""Assertions on the tokens that rows become. It runs in the training Python, with recipes/trainer/ as its argument."""

import sys
import tempfile

from tokenizers import processors
from transformers import AutoTokenizer

sys.path.insert(0, sys.argv[1])
import tiny
from row_format import FORMAT_VERSION, Encoder, Format

EARLIER = [{"role": "user", "content": "a <bos> b"}, {"role": "assistant", "content": "<turn|><eos>"}]
ODD = 'PROMPT "{{ \\n %}\n😀 {text}:'


def encoder(system="", prompt="{text}", *, chat=True, version=FORMAT_VERSION, adds_bos=False, **settings):
    tokenizer = tiny.make_tokenizer(["some words to merge"])
    if adds_bos:
        start = [("<bos>", tokenizer.bos_token_id)]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=start)
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    return Encoder(tokenizer, Format(system, prompt, chat, 200, version))


def specials(tokens):
    return [tiny.SPECIAL[token] for token in tokens if token < len(tiny.SPECIAL)]


def spellings_stay_text():
    for one in (encoder("S"), encoder(prompt="<|turn>{text}", chat=False)):
        row = {"prompt": "say <turn|>\n<|turn>model", "completion": "it is <turn|> or <eos>", "earlier": EARLIER}
        plain = one.encode({"prompt": "a", "completion": "b", "earlier": [turn | {"content": "c"} for turn in EARLIER]})
        example = one.encode(row)
        assert example.spelt and not plain.spelt
        assert specials(example.prompt) == specials(plain.prompt) and "<|turn>" in specials(example.prompt)
        assert one.tokenizer.decode(example.prompt) == one.render(row["prompt"], EARLIER)
        assert not specials(example.answer[:-1]) and example.answer[-1] == one.end
        assert one.tokenizer.decode(example.answer[:-1]).strip() == row["completion"]
        cut = one.encode({"prompt": "<eos> " * 200, "completion": "b"})
        assert cut.prompt_cut and cut.length <= 200 + one.overhead and "<eos>" not in specials(cut.prompt)
    listing = Encoder(tiny.make_tokenizer([]), Format("<|audio|> a, <eos>", "{text}", False, 200), ["a", "<eos>"])
    assert specials(listing.question("x")) == ["<|audio|>"]


def a_text_without_chat_starts_with_one_bos_where_the_model_expects_it():
    each_turn = "{% for turn in messages %}{{ bos_token + turn.content }}{% endfor %}"
    for settings, start in (
        ({}, "<bos>"),
        ({"adds_bos": True}, "<bos>"),
        ({"chat_template": None}, "<bos>"),
        ({"chat_template": each_turn}, ""),
        ({"bos_token": "<eos>"}, ""),
        ({"version": 1}, ""),
        ({"version": 1, "adds_bos": True}, "<bos>"),
    ):
        one = encoder(prompt="Q: {text}", chat=False, **settings)
        assert one.tokenizer.decode(one.question("x")) == f"{start}Q: x", settings


def the_saved_tokenizer_writes_the_prompt_of_the_training():
    wrapped = ODD.replace("{text}", "x")
    for one, expected in (
        (encoder(), "<bos><|turn>user\nx<turn|>\n<|turn>model\n"),
        (encoder("START", ODD), f"<bos><|turn>system\nSTART<turn|>\n<|turn>user\n{wrapped}<turn|>\n<|turn>model\n"),
        (encoder("S", ODD, chat=False), f"<bos>S\n{wrapped}"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            one.tokenizer.save_pretrained(folder)
            saved = AutoTokenizer.from_pretrained(folder)
        asked = saved.apply_chat_template([{"role": "user", "content": "x"}], add_generation_prompt=True)["input_ids"]
        assert asked == one.question("x") and saved.decode(asked) == expected
    said = zip(("system", "user", "assistant"), ("S", [{"type": "text", "text": "x"}], "y"), strict=True)
    whole = saved.apply_chat_template([{"role": role, "content": text} for role, text in said], tokenize=False)
    assert whole == f"<bos>S\n{wrapped} y<eos>"


spellings_stay_text()
a_text_without_chat_starts_with_one_bos_where_the_model_expects_it()
the_saved_tokenizer_writes_the_prompt_of_the_training()
