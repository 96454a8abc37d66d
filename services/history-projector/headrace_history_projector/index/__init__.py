"""The SQL index of runs. It is a cache: delete it, and it is rebuilt from history."""
