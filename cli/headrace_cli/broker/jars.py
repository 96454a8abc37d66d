"""Fetches Kafka's pinned jars into the user's cache, once, and verifies them at every start."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from headrace.errors import HeadraceError


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def matches(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def pinned_jars() -> list[Jar]:
    jars = []
    for line in files(__package__).joinpath("jars.lock").read_text().splitlines():
        if not line.startswith("#"):
            sha256, coordinates = line.split()
            group, artifact, version = coordinates.split(":")
            jars.append(Jar(group, artifact, version, sha256))
    return jars


def kafka_version() -> str:
    return next(jar.version for jar in pinned_jars() if jar.artifact == "kafka-server")


def class_path() -> list[Path]:
    return fetch(pinned_jars(), user_cache_path("headrace") / "jars")


def fetch(jars: Sequence[Jar], cache: Path, repository: str | None = None) -> list[Path]:
    """Return each jar's path in `cache`, downloading those that are missing or damaged."""
    missing = [jar for jar in jars if not jar.matches(cache / jar.filename)]
    if missing:
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "fetch.lock"):
                _download(missing, cache, repository)
        except OSError as error:
            raise HeadraceError(
                f"Cannot write Kafka's jars to {cache}: {error.strerror}. "
                "Make room there, or set XDG_CACHE_HOME to another folder."
            ) from error
    return [cache / jar.filename for jar in jars]


def _download(jars: Sequence[Jar], cache: Path, repository: str | None) -> None:
    # Imported here because every start but the first can do without them.
    from jgo.maven import MavenContext
    from requests import RequestException
    from rich.console import Console
    from rich.progress import track

    # jgo writes in place and trusts what it finds, so it gets an empty folder, and a jar moves
    # into the cache only once it is whole.
    staging = cache / "staging"
    shutil.rmtree(staging, ignore_errors=True)
    remotes = {"mirror": repository} if repository else None
    maven = MavenContext(repo_cache=staging, remote_repos=remotes, timeout=30)
    title = f"Fetching Apache Kafka {kafka_version()} (once)"
    for jar in track(jars, title, console=Console(stderr=True)):
        if jar.matches(cache / jar.filename):
            continue  # Another process fetched it while this one waited for the lock.
        artifact = maven.project(jar.group, jar.artifact).at_version(jar.version).artifact()
        try:
            download = artifact.resolve()
        except (RequestException, RuntimeError) as error:
            raise HeadraceError(
                f"Cannot download {jar.filename} from the Maven repository "
                f"({type(error).__name__}). Check the network or HTTPS_PROXY and try again, "
                "or set HEADRACE_BROKERS to use a cluster of your own."
            ) from error
        if not jar.matches(download):
            raise HeadraceError(
                f"The download of {jar.filename} does not have its pinned SHA-256, so it was not "
                "used. Try again, and check whether a proxy alters downloads."
            )
        download.replace(cache / jar.filename)
    shutil.rmtree(staging, ignore_errors=True)
