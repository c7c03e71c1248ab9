"""Which packages suit a machine: choose a torch build, resolve the rest around it, and write that down."""
