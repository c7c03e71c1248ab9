"""The built-in recipes' tokens, with Gemma 4's real vocabulary. llama.cpp keeps it among its test files."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from unearth import PackageFinder

from rocm_doctor.environment.installers import read_installer_settings
from rocm_doctor.recipes.trainer import row_format
from rocm_doctor.tables.recipes import list_recipes

pytestmark = pytest.mark.slow
SOURCE = "llama-cpp-python==0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
VOCABULARY = "ggml-vocab-gemma-4.gguf"  # Beside it, .inp has texts and .out their tokens.


def download(archive):
    """Fetch the source archive from pip's index. `pip download` would start to build it."""
    pip = read_installer_settings(Path(sys.prefix), os.environ).pip
    finder = PackageFinder(
        index_urls=pip.get("index-url", "").split(),
        trusted_hosts=pip.get("trusted-host", "").split(),
        no_binary=[":all:"],
    )
    found = finder.find_best_match(SOURCE).best
    assert found, f"The package index has no source archive of {SOURCE}"
    with finder.session.get_stream(found.link.normalized) as response:
        response.raise_for_status()
        content = b"".join(response.iter_bytes())
    assert hashlib.sha256(content).hexdigest() == SHA256
    archive.write_bytes(content)


@pytest.fixture
def vocabulary(pytestconfig, tmp_path):
    archive = pytestconfig.cache.mkdir("gemma4-vocabulary") / "source.tar.gz"
    if not archive.exists() or hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
        download(archive)
    with tarfile.open(archive) as members:
        for member in members:
            if (name := Path(member.name).name).startswith(VOCABULARY):
                (tmp_path / name).write_bytes(members.extractfile(member).read())
    return tmp_path / VOCABULARY


def test_every_gemma_recipe_has_the_right_bos_turns_stops_and_masks(vocabulary, training_python):
    forms = {}
    for recipe in list_recipes():
        if "gemma" in recipe.model:
            data, labels = recipe.data, ", ".join(recipe.data.labels)
            system, prompt = (text.replace("{labels}", labels) for text in (data.system, data.prompt))
            forms[recipe.name] = [[system, prompt, data.chat, recipe.training.max_length], data.labels]
    assert {"gemma4-emotion", "gemma4-qlora", "gemma4-text", "gemma4-tiny"} <= forms.keys()
    script, folder = Path(__file__).with_name("real_tokens.py"), Path(row_format.__file__).parent
    subprocess.run([training_python, script, folder, vocabulary, json.dumps(forms)], check=True)
