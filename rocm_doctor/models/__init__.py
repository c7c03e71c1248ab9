"""Models on this machine: where they lie, how large they are, and the goal that they make."""
