"""Cut a job's training short, so that it still meets its late branches and reaches its end."""
