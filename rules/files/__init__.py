"""Rules that judge a user's script, notebook or requirements file. Each takes a `UserFile` and a `Case`."""

from rocm_doctor.rules.base import rules_in
from rocm_doctor.rules.files import install_rules, training_rules

RULES = rules_in(install_rules, training_rules)
