"""Load a recipe: a built-in one by its name, or a user's by its path."""

from pathlib import Path

import msgspec
import tomli

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.recipe import DEFAULT, FREE_FORM, TINY, VERSION, Recipe

BUILT_IN = Path(__file__).parents[1] / "recipes"
MAX_BYTES = 1 << 20


def recipe_names() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.toml"))


def list_recipes() -> list[Recipe]:
    return [load_recipe(name) for name in recipe_names()]


def load_recipe(name: str) -> Recipe:
    """Load a built-in recipe by its name, or a user's by its path."""
    built_in = name in recipe_names()
    path = BUILT_IN / f"{name}.toml" if built_in else Path(name)
    try:
        if not path.is_file():
            message = _("There is no recipe or file called {name}. The recipes are: {names}.")
            raise InputError(message.format(name=name, names=", ".join(recipe_names())))
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(_("it is larger than 1 MiB"))
        document = tomli.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(version := document.get("version"), int) and version > VERSION:
            raise ValueError(_("it has version {version}, which needs a newer rocm-doctor").format(version=version))
        recipe = msgspec.convert({"name": path.stem} | document, Recipe)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(_("Cannot use the recipe {path}: {error}").format(path=path, error=error)) from error
    return recipe if built_in else _anchored(recipe, path.resolve().parent)


def suited_recipe(recipe: Recipe, form: str, labelled: bool) -> Recipe:
    """Suit a built-in recipe's prompt and lengths to the kind of rows that it gets. A user's own is kept."""
    replace, other_task = msgspec.structs.replace, labelled == (recipe.task == "text")
    if recipe.name not in recipe_names() or recipe != load_recipe(recipe.name):
        if not labelled and "{labels}" in recipe.data.system + recipe.data.prompt:
            raise InputError(_("The recipe's prompt has {labels}, and these rows have no labels."))
    elif recipe.model != TINY:
        like = load_recipe(DEFAULT if labelled else FREE_FORM)
        if other_task:
            recipe = replace(recipe, data=like.data, training=like.training)
        if form != "labelled":  # The rows bring their own instructions.
            recipe = replace(recipe, data=replace(recipe.data, system="", prompt="{text}", chat=True))
    return (
        replace(recipe, data=replace(recipe.data, system="", prompt="{text}", chat=False))
        if form == "texts"
        else recipe
    )


def _anchored(recipe: Recipe, folder: Path) -> Recipe:
    """Make a recipe's paths absolute, so that they mean the same from any working directory."""
    if recipe.data.path:
        data = msgspec.structs.replace(recipe.data, path=str(folder / Path(recipe.data.path).expanduser()))
        recipe = msgspec.structs.replace(recipe, data=data)
    model = folder / Path(recipe.model).expanduser()
    return msgspec.structs.replace(recipe, model=str(model)) if model.is_dir() else recipe


def gemma4_floor() -> str:
    """Return the first version of transformers that trains Gemma 4."""
    return next(
        text.partition(">=")[2] for text in load_recipe(DEFAULT).requirements if text.startswith("transformers")
    )
