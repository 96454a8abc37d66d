"""What the tests share: real processes on a real broker."""
