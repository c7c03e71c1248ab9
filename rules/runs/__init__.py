"""Rules that judge what was observed: the `Record` of a training run, or the trials of its operations."""

from rocm_doctor.rules.base import rules_in
from rocm_doctor.rules.runs import gate_rules, trial_rules

GATES = rules_in(gate_rules)
TRIAL_RULES = rules_in(trial_rules)
