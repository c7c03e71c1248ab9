"""All that rules judge, as frozen values: a machine, the tables, a goal, a file, a run."""
