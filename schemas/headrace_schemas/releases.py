"""Every schema ever released, in `released/<number>/`. Records written with them never go away."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(__file__).with_name("released")
_CHECKSUMS = "SHA256SUMS"


def released(folder: Path = FOLDER) -> dict[str, str]:
    """The text of each schema, by a name such as `1/Start.avsc`."""
    paths = sorted(folder.glob("*/*.avsc"))
    return {f"{path.parent.name}/{path.name}": path.read_text("utf-8") for path in paths}


def tampered(folder: Path = FOLDER) -> list[str]:
    """The schemas that were edited, removed or added by hand."""
    recorded, actual = _recorded(folder), _checksums(released(folder))
    return sorted({name for name, _ in recorded.items() ^ actual.items()})


def release(
    number: int, schemas: Mapping[str, str], *, replace: bool = False, folder: Path = FOLDER
) -> None:
    """Add the next release or, with `replace`, rewrite the latest, which must not have shipped."""
    recorded = _recorded(folder)
    latest = max((int(name.partition("/")[0]) for name in recorded), default=0)
    if number < 1 or number != (latest if replace else latest + 1):
        raise ValueError(
            f"The next release is {latest + 1}. Only the latest, {latest}, can be replaced, "
            "with --replace, and only until it ships."
        )
    texts = {f"{number}/{name}.avsc": text for name, text in schemas.items()}
    shutil.rmtree(folder / str(number), ignore_errors=True)
    (folder / str(number)).mkdir(parents=True)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    kept = {name: sha for name, sha in recorded.items() if not name.startswith(f"{number}/")}
    lines = (f"{sha}  {name}\n" for name, sha in sorted((kept | _checksums(texts)).items()))
    (folder / _CHECKSUMS).write_text("".join(lines))


def _checksums(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}


def _recorded(folder: Path) -> dict[str, str]:
    path = folder / _CHECKSUMS
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: sha for sha, name in map(str.split, lines)}
