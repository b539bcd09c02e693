"""A group's workers as the source alone shows them, for the `status` command."""
