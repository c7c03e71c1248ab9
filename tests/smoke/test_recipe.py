import json
import struct

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.models.memory_estimate import estimate, largest_fitting
from rocm_doctor.core.text import GIB
from rocm_doctor.models.goals import known_model, load_goal
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.tables.recipes import list_recipes, load_recipe
from tests.smoke.support import FIXTURES, write_files

TABLES = load_tables()
V1 = (FIXTURES / "recipe-v1.toml").read_text()
E2B = TABLES.models["google/gemma-4-E2B-it"]


def safetensors(**shapes):
    header = json.dumps({"__metadata__": {"format": "pt"}} | {name: {"shape": shape} for name, shape in shapes.items()})
    return struct.pack("<Q", len(header)) + header.encode()


def test_each_built_in_recipe_names_a_known_model_and_a_floor_for_torch():
    recipes = list_recipes()
    assert [r.name for r in recipes] == [
        "gemma4-emotion",
        "gemma4-qlora",
        "gemma4-text",
        "gemma4-tiny",
        "smollm2-emotion",
    ]
    for recipe in recipes:
        assert known_model(recipe.model, TABLES) and recipe.requirements[0].startswith("torch>=")
        assert ("transformers>=5.5.2" in recipe.requirements) == recipe.name.startswith("gemma4")


def test_a_version_1_recipe_opens_with_its_paths_beside_it():
    recipe = load_recipe(str(FIXTURES / "recipe-v1.toml"))
    assert (recipe.name, recipe.lora.rank, recipe.data.path) == (
        "recipe-v1",
        8,
        str(FIXTURES.resolve() / "tickets.csv"),
    )
    goal = load_goal(str(FIXTURES / "recipe-v1.toml"), None, TABLES)
    assert (goal.four_bit, goal.precision, goal.model.layers, goal.model_asked) == (True, "bf16", 42, True)


def test_a_recipe_saved_on_windows_is_the_same(tmp_path):
    write_files(tmp_path, {"a.toml": f'name = "x"\n{V1}', "b.toml": f'\ufeffname = "x"\n{V1}'.replace("\n", "\r\n")})
    assert load_recipe("a.toml") == load_recipe("b.toml")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1", "version = 2\nnovelty = true", "needs a newer rocm-doctor"),
        ("version = 1", "", "missing required field `version`"),
        ("rank = 8", "rnak = 8", "unknown field `rnak`"),
        ("batch = 12", "batch = 0", "training.batch"),
        ('"torch>=2.4"', '"torch>="', "not a requirement"),
        ("Ticket: {text}", "Ticket:", "lacks {text}"),
        ("language_model.*", "(", "not a regular expression"),
        ("[lora]", "[lora", "line 19"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, old, new, words):
    write_files(tmp_path, {"bad.toml": V1.replace(old, new)})
    with pytest.raises(InputError) as refusal:
        load_recipe("bad.toml")
    assert words in str(refusal.value)


def test_an_unknown_recipe_lists_the_real_ones():
    with pytest.raises(InputError, match="gemma4-tiny, smollm2-emotion"):
        load_recipe("gemma4")


def test_the_default_model_was_not_asked_for():
    goal = load_goal(None, None, TABLES)
    assert (goal.model, goal.model_asked, goal.model_on_disk) == (E2B, False, False)
    assert load_goal(None, "Google/Gemma-4-E2B", TABLES).model == E2B
    assert load_goal(None, "someone/else", TABLES).model is None


def test_a_folder_is_measured_and_another_architecture_is_spared_gemmas_floor(tmp_path):
    config = {"model_type": "qwen3", "text_config": {"num_hidden_layers": 2, "hidden_size": 8, "vocab_size": 100}}
    shards = {
        "model-1.safetensors": safetensors(embed_tokens=[100, 8]),
        "model-2.safetensors": safetensors(mlp=[8, 32]),
    }
    write_files(tmp_path / "mine", {"config.json": json.dumps(config), **shards})
    goal = load_goal(None, "mine", TABLES)
    assert (goal.model.parameters, goal.model.embedding_parameters, goal.model.layers) == (1056, 800, 2)
    assert goal.model_on_disk and "transformers>=5.5.2" not in goal.requirements


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"README.md": ""}, "config.json"),
        ({"config.json": "{}", "model.safetensors": "version https://git-lfs"}, "Git LFS pointer"),
        ({}, "neither a folder nor a model id"),
    ],
)
def test_a_folder_that_is_no_model_is_refused(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        load_goal(None, str(write_files(tmp_path / "mine", files)), TABLES)


def test_the_estimate_covers_the_weights_and_grows_with_the_work():
    least = estimate(E2B, "bf16")
    assert 9.5 * GIB < least.vram_bytes < 12 * GIB and least.ram_bytes < 3 * GIB
    assert estimate(E2B, "bf16", four_bit=True).vram_bytes < least.vram_bytes
    for more in ({"batch": 2}, {"length": 256}, {"rank": 32}, {"checkpointing": False}):
        assert estimate(E2B, "bf16", **more).vram_bytes > least.vram_bytes


@pytest.mark.parametrize(
    ("gib", "dtype", "four_bit", "size"),
    [(8, "bf16", False, None), (12, "bf16", False, "E2B"), (20, "bf16", False, "E4B"), (24, "fp32", False, "E2B"),
     (192, "bf16", False, "31B"), (24, "bf16", True, "31B")],
)  # fmt: skip
def test_the_largest_gemma_that_fits(gib, dtype, four_bit, size):
    assert largest_fitting(TABLES, gib * GIB, dtype, four_bit) == (size and f"google/gemma-4-{size}-it")
