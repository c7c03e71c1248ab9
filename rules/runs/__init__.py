"""Rules that judge what was observed: the rows and the `Record` of a smoke run, trials, or a user's own job."""

from rocm_doctor.rules import trial_rules
from rocm_doctor.rules.base import rules_in
from rocm_doctor.rules.runs import (
    capacity_rules,
    finite_rules,
    gate_rules,
    learning_rules,
    row_rules,
    token_rules,
    use_rules,
)

GATES = rules_in(gate_rules)
ROW_RULES = rules_in(row_rules)
USE_RULES = rules_in(use_rules)
TRIAL_RULES = rules_in(trial_rules)
JOB_RULES = rules_in(token_rules, learning_rules, finite_rules, capacity_rules)
