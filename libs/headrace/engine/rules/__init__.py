"""The rules: given a partition and one command or deadline, which entries follow."""
