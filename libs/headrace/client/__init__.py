"""Starting runs and talking to them, from outside."""
