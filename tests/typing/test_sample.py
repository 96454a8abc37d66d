import re
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample.py")


def test_strict_mypy_finds_each_wrong_line_and_no_other():
    # From the root, so that it shares the settings and the cache of the project's own check.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", SAMPLE],
        cwd=SAMPLE.parents[2],
        capture_output=True,
        text=True,
    )
    lines = dict(enumerate(SAMPLE.read_text().splitlines(), 1))
    wrong = {number: line for number, line in lines.items() if line.endswith("# wrong")}
    found = map(int, re.findall(r"sample\.py:(\d+): error", done.stdout))
    assert wrong
    assert {number: lines[number] for number in found} == wrong, done.stdout + done.stderr
