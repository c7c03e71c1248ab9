"""Rules that judge what was observed: the rows and the `Record` of a training run, or the trials of its operations."""

from rocm_doctor.rules.base import rules_in
from rocm_doctor.rules.runs import gate_rules, row_rules, trial_rules, use_rules

GATES = rules_in(gate_rules)
ROW_RULES = rules_in(row_rules)
USE_RULES = rules_in(use_rules)
TRIAL_RULES = rules_in(trial_rules)
