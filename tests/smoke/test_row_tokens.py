"""The tokens that rows become, and the prompt format that an adapter is saved with."""

import json
import subprocess
from pathlib import Path

import pytest

from rocm_doctor.recipes.trainer import row_format
from rocm_doctor.smoke_run.plan import SmokeOptions
from rocm_doctor.smoke_run.saved_evaluation import evaluate_again
from tests.smoke.support import write_files
from tests.smoke.test_hand_over import card_answers

pytestmark = pytest.mark.slow
RECIPE = """
version = 1
requirements = []
model = "gemma4-tiny"
[data]
prompt = "Text: {text}\\nLabel:"
chat = false
test_rows = 12
[training]
learning_rate = 4e-3
batch = 8
steps = 10
"""


def test_spellings_stay_text_bos_comes_once_and_the_format_is_saved(warm_python):
    subprocess.run(
        [warm_python, Path(__file__).with_name("encoded_rows.py"), Path(row_format.__file__).parent], check=True
    )


def test_an_adapter_of_either_format_is_asked_as_it_was_trained(smoke, cpu_machine, warm_python, tmp_path):
    result = smoke(recipe=str(write_files(tmp_path, {"plain.toml": RECIPE}) / "plain.toml"))
    folder = Path(result.folder)
    assert result.prompt == "<bos>Text: {text}\nLabel:"
    assert "Label:" in (folder / "adapter/chat_template.jinja").read_text()

    # As released versions left it.
    trained = (folder / "adapter").rename(folder / "trained")
    (trained / "README.md").unlink()
    (trained / "chat_template.jinja").write_text((folder / "model/chat_template.jinja").read_text())
    form = {"system": "", "prompt": "Text: {text}\nLabel:", "chat": False, "max_length": 256}
    (trained / "row_format.json").write_text(json.dumps(form))
    scored = evaluate_again(trained, SmokeOptions(), cpu_machine)
    assert scored.prompt == form["prompt"]
    assert card_answers(folder, scored, warm_python, "trained") == [[one.after for one in scored.answers]] * 2
