"""Edits to generated scripts, judged by running each script before and after against stand-in libraries."""

import math
import random
import subprocess
import sys
from collections import defaultdict
from unittest.mock import MagicMock

import pytest
from ruamel.yaml import YAML

from tests.files.test_jobs import CASE, correct, written

MODEL = "google/gemma-4-E2B-it"
PRELUDE = """\
import argparse, os, torch, wandb_stand_in as tracker
from dataclasses import dataclass
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import LoraConfig, SFTConfig, SFTTrainer
"""
HOLDERS = ("literal", "constant", "chain", "option", "field", "entry", "variable")
BATCH, STEPS = "per_device_train_batch_size", "gradient_accumulation_steps"


class Script:
    """A training script whose values are held in many ways, and are often read by other settings too."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = defaultdict(list)

    def held(self, name, value):
        """Give an expression for a value."""
        holder, lines = self.random.choice(HOLDERS), self.lines
        match holder:
            case "constant":
                lines["top"].append(f"{name.upper()} = {value!r}  # 常量")
                return name.upper()
            case "chain":
                lines["top"] += [f"BASE_{name} = {value!r}", f"{name} = BASE_{name}"]
                return self.random.choice([name, f"({name})"])
            case "option":
                lines["options"].append(f"parser.add_argument('--{name}', default={value!r})")
                return f"args.{name}"
            case "field":
                lines["fields"].append(f"    {name}: object = {value!r}")
                return f"cfg.{name}"
            case "entry":
                lines["entries"].append(f"    {name!r}: {value!r},")
                return f"TABLE[{name!r}]"
            case "variable":
                return f"os.getenv('NOT_SET_{name}', {value!r})"
        return repr(value)

    def text(self):
        pick, lines = self.random, self.lines
        values = {"batch": 64, "ampere": True, "attention": "flash_attention_2", "share": pick.choice([0.1, 1.0])}
        batch, ampere, attention, share = (self.held(name, value) for name, value in values.items())
        model, length = self.held("model_id", MODEL), self.held("length", 512)
        settings = {BATCH: batch, "tf32": ampere, "warmup_ratio": share, "packing": "True"}
        readers = {
            "learning_rate": f"1e-5 * {batch}", "max_steps": f"max(1, 50_000 // {batch})", "bf16": ampere,
            "per_device_eval_batch_size": batch, "run_name": f'f"{{{attention}}}-{{{length}}}"', "weight_decay": share,
            STEPS: f"128 // {batch}", "hub_model_id": model,
        }  # fmt: skip
        settings |= dict(pick.sample(sorted(readers.items()), pick.randrange(5)))
        moved = pick.random() < 0.3
        settings |= {} if moved else {"max_seq_length": length}
        pairs = pick.sample(sorted(settings.items()), len(settings))
        joint = pick.choice([", ", ",\n    "])
        keywords, after = joint.join(f"{name}={code}" for name, code in pairs), []
        if (form := pick.choice(["call", "call", "dict", "braces"])) != "call":
            braces = "{" + joint.join(f"{name!r}: {code}" for name, code in pairs) + "}"
            lines["body"].append(f"chosen = {braces if form == 'braces' else f'dict({keywords})'}")
            keywords = "**chosen"
            after = [f"tracker.log(chosen[{key!r}])" for key in (BATCH, "warmup_ratio") if pick.random() < 0.4]
        after += [f"tracker.note({whole})" for whole in ("vars(args)", "vars(cfg)", "TABLE") if pick.random() < 0.2]
        return "\n".join([
            PRELUDE, *lines["top"], "parser = argparse.ArgumentParser()", *lines["options"],
            "args = parser.parse_args([])", "@dataclass", "class Chosen:", "    seed: int = 0", *lines["fields"],
            "cfg = Chosen()", "TABLE = {", *lines["entries"], "}", *lines["body"],
            f"tokenizer = AutoTokenizer.from_pretrained({model})",
            f"model = AutoModelForCausalLM.from_pretrained({model}, attn_implementation={attention})",
            f"settings = SFTConfig('out', {keywords})",
            f"SFTTrainer(model, args=settings, peft_config=LoraConfig(r=8){f', max_seq_length={length}' * moved})",
            *after, "",
        ])  # fmt: skip


def calls_of(code, monkeypatch):
    """Run a script, and list its calls of the libraries with their plain arguments."""
    library = MagicMock()
    for name in ("torch", "transformers", "trl", "wandb_stand_in"):
        monkeypatch.setitem(sys.modules, name, library)
    exec(compile(code, "train.py", "exec", dont_inherit=True), {"__name__": __name__})
    calls = defaultdict(dict)
    for name, arguments, keywords in library.mock_calls:
        given = {**dict(enumerate(arguments, 10 * len(calls[name]))), **keywords}
        calls[name] |= {key: value for key, value in given.items() if not isinstance(value, MagicMock)}
    return calls


def fixed(path):
    result = correct([path], CASE, lambda finding: True, (), here=True)
    return result.after[str(path)].text, {finding.id for finding in result.left}


@pytest.mark.parametrize("seed", range(60))
def test_a_script_changes_only_in_the_named_settings(tmp_path, monkeypatch, seed):
    text = Script(seed).text()
    new_text, left = fixed(written(tmp_path, **{"train.py": text}))
    expected, got = calls_of(text, monkeypatch), calls_of(new_text, monkeypatch)
    old, new = expected["SFTConfig"], got["SFTConfig"]
    assert not left & {"gpu-oom", "cuda-only-option", "flash-attn-head-dim"}, new_text
    assert new[BATCH] < old[BATCH] and new[BATCH] * new[STEPS] == old[BATCH] * old.get(STEPS, 1)
    old |= {BATCH: new[BATCH], STEPS: new[STEPS], "tf32": False}
    old["max_length"] = old.pop("max_seq_length", None) or expected["SFTTrainer"].pop("max_seq_length")
    expected["AutoModelForCausalLM.from_pretrained"]["attn_implementation"] = "sdpa"
    if "warmup_ratio" in new:  # Others read it as 1.0, which warmup_steps would take for one step.
        assert "trainer-api-changed" in left and old["warmup_ratio"] == 1
    else:
        share = new.pop("warmup_steps")
        assert share < 1 and math.ceil(share * 5000) == math.ceil(old.pop("warmup_ratio") * 5000)
    assert got == expected, new_text


def options_of(script):
    done = subprocess.run(["bash", "-c", f'swift() {{ echo "$@"; }}\n{script}'], capture_output=True, text=True)
    words = done.stdout.replace("=", " ").split()[1:]
    return dict(zip(words[::2], words[1::2], strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_a_command_changes_only_in_the_named_options(tmp_path, seed):
    pick = random.Random(seed)
    setting = pick.choice(["B=64", "export B=64", "B=${B:-64}", "A=64\nB=$A", 'B="64"'])
    readers = ["--eval_steps $B", "--max_steps $((6400 / B))", '--run_name "b${B}"', "--seed $(printenv B || echo 1)"]
    options = [
        f"--{BATCH}{pick.choice([' ', '='])}{pick.choice(['$B', '${B}', chr(34) + '$B' + chr(34)])}",
        f"--model {MODEL}", "--dataset rows", "--max_length 512", "--packing true",
        *pick.sample(readers, pick.randrange(3)),
    ]  # fmt: skip
    pick.shuffle(options)
    text = f"{setting}\nswift sft " + pick.choice([" ", " \\\n  "]).join(options) + "\n"
    old, new = options_of(text), options_of(fixed(written(tmp_path, **{"run.sh": text}))[0])
    batch, steps = int(new.pop(f"--{BATCH}")), int(new.pop(f"--{STEPS}"))
    assert batch < batch * steps == int(old.pop(f"--{BATCH}")) and new == old


@pytest.mark.parametrize(
    "held",
    [
        f"{BATCH}: &b 64\nper_device_eval_batch_size: *b\neval_steps: *b\n",
        f"eval_steps: &b 64  # ours\n{BATCH}: *b\n",
        f"{BATCH}: &b 64\n",
        f"common: &c\n  {BATCH}: 64\n  seed: 1\n<<: *c\n",
        f"one: &c {{{BATCH}: 64}}\nother: &d {{{BATCH}: 1}}\n<<: [*c, *d]\n",
    ],
)
def test_a_configuration_changes_only_in_the_named_keys(tmp_path, held):
    text = f"{held}model_name_or_path: {MODEL}\nstage: sft\ncutoff_len: 512\npacking: true\n"
    old, new = (YAML(typ="safe").load(each) for each in (text, fixed(written(tmp_path, **{"a.yaml": text}))[0]))
    batch, steps = new.pop(BATCH), new.pop(STEPS)
    assert batch < batch * steps == old.pop(BATCH) and new == old
