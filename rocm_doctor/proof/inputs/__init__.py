"""The rows and the model that a run trains on: found on disk, read, or downloaded."""
