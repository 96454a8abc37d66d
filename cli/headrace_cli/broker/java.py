"""Finds a Java runtime that can run Kafka."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from headrace.errors import ConfigurationError

OLDEST_JAVA = 17
_REMEDY = (
    "Install one (apt install default-jre-headless, or brew install openjdk) and put it on PATH "
    "or in JAVA_HOME, or set HEADRACE_BROKERS to use a cluster of your own."
)


def find_java() -> Path:
    """The first `java` that is new enough: the one in JAVA_HOME, then the one on PATH."""
    home = os.environ.get("JAVA_HOME")
    candidates = [home and shutil.which(Path(home, "bin", "java")), shutil.which("java")]
    found = "none was found"
    for java in filter(None, candidates):
        version = _major_version(java)
        if version is None:  # macOS has a placeholder of this name even when Java is missing.
            found = f"{java} does not run"
        elif version < OLDEST_JAVA:
            found = f"{java} is Java {version}"
        else:
            return Path(java).absolute()
    raise ConfigurationError(f"Kafka needs Java {OLDEST_JAVA} or newer, and {found}. {_REMEDY}")


def _major_version(java: str) -> int | None:
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', banner.stderr)  # Java 8 calls itself 1.8.
    return int(match[1]) if match else None
