"""What all reports are made of: toned lines, commands to copy, and redacted documents."""
