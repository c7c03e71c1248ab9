"""What every part shares: errors, translation, findings, and text that is safe to show."""
