"""What a run leaves behind: its folder, its reports and its training script."""
