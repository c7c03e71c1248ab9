"""The kinds of thing that a change can do. Each is a class that fits `changes.action.Action`."""
