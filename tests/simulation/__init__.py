"""A history checker, and a seeded simulator that feeds it. See docs/reliability.md."""
