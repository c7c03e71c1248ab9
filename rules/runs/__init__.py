"""Rules that judge what was observed in a training run. Each takes its `Record`."""

from rocm_doctor.rules.base import rules_in
from rocm_doctor.rules.runs import gate_rules

GATES = rules_in(gate_rules)
