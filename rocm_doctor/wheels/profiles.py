"""What to install besides torch: a recipe's requirements, a profile's, and the user's own."""

from collections.abc import Sequence

import msgspec

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import COMPANIONS, in_family
from rocm_doctor.core.versions import name_of, numbers, requirement
from rocm_doctor.models.goals import load_goal
from rocm_doctor.tables.sets import DATA, read_table

DEFAULT = "lora"


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    recipe: str | None = None  # None: the one that was asked for, or the default.
    requirements: tuple[str, ...] = ()  # They replace the recipe's of the same name.
    advice: str = ""
    python: str = ""  # The oldest that its packages install on.


def profiles() -> dict[str, Profile]:
    return {file.stem: read_table(file, Profile) for file in sorted(DATA.glob("profiles/*.toml"))}


def load_profile(name: str) -> Profile:
    known = profiles()
    if name.lower() not in known:
        raise InputError(
            _("There is no profile {name}. Choose one of: {names}").format(name=name, names=", ".join(known))
        )
    return known[name.lower()]


def with_profile(case: Case, profile: Profile, extras: Sequence[str]) -> Case:
    """Return the same case, with everything that is to be installed as its goal's requirements."""
    python = case.snapshot.python.version
    if numbers(python) < numbers(profile.python):
        message = _(
            "{name} needs Python {needed} or later, and this is {found}. Give `pin` --python-version {needed}, or "
            "`install` --python python{needed}."
        )
        raise DoctorError(message.format(name=profile.description, needed=profile.python, found=python))
    for text in extras:
        parsed = requirement(text)
        if not parsed or parsed.url:
            raise InputError(_("--with takes a package such as gradio or 'gradio<6', not {text!r}.").format(text=text))
        if in_family(name := name_of(text)) and name != "torch" and (name not in COMPANIONS or parsed.specifier):
            raise InputError(_("The version of {name} follows from the torch build.").format(name=name))
    goal = load_goal(profile.recipe, None, case.tables) if profile.recipe else case.goal
    replaced = set(map(name_of, profile.requirements))
    kept = (text for text in goal.requirements if name_of(text) not in replaced)
    requirements = tuple(dict.fromkeys((*kept, *profile.requirements, *case.goal.of_files, *extras)))
    return Case(case.snapshot, case.tables, msgspec.structs.replace(goal, requirements=requirements))
