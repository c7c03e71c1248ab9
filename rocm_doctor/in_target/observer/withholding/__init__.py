"""Keep a contained job's uploads and outputs from leaving the attempt."""
