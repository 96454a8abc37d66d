"""The pure core. Time arrives as an argument, and effects leave as values."""
