"""The smoke fine-tune: plan it, run it in the examined interpreter, judge it and report it."""
