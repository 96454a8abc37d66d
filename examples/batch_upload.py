"""A multipart batch upload across two sites.

Each file is on the disks of one site, so its steps go to that site's queue. Each file is also a
child workflow with its own loop over the parts: the batch's history stays at a few events a file,
and a file that fails spoils only itself. No file's bytes pass through Kafka.

    headrace run examples/batch_upload.py:upload_batch --input '{"bucket": ".headrace/bucket",
        "files": [{"site": "ams", "path": "README.md"}, {"site": "lis", "path": "LICENSE"}]}'

In production, each site runs `headrace worker examples/batch_upload.py --queue site-NAME`.
"""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from headrace import App, ChildError, Context, Failure

app = App("batch-upload", queues=["site-ams", "site-lis"])

PART_BYTES = 4096  # Small, so that small files show the loop.


@dataclass
class File:
    site: Literal["ams", "lis"]
    path: Path


@dataclass
class Batch:
    bucket: Path
    """A folder stands in for the object store."""
    files: list[File]


@dataclass
class Transfer:
    file: File
    bucket: Path


@dataclass
class Upload:
    source: Path
    staging: Path
    target: Path


@dataclass
class Part:
    upload: Upload
    number: int


@dataclass
class Report:
    sha256: dict[str, str]
    failed: dict[str, str]


@app.workflow
async def upload_batch(ctx: Context, batch: Batch) -> Report:
    report = Report({}, {})
    transfers = (Transfer(file, batch.bucket) for file in batch.files)
    outcomes = await ctx.map(upload_file, transfers, concurrency=20, tolerate=len(batch.files))
    for file, outcome in zip(batch.files, outcomes, strict=True):
        if isinstance(outcome, ChildError):
            report.failed[object_key(file)] = outcome.error.message
        else:
            report.sha256[object_key(file)] = outcome
    return report


@app.workflow
async def upload_file(ctx: Context, transfer: Transfer) -> str:
    file, bucket = transfer.file, transfer.bucket
    queue = f"site-{file.site}"
    upload = Upload(file.path, bucket / ".parts" / ctx.uuid().hex, bucket / object_key(file))
    async with ctx.saga() as saga:
        saga.undo(discard_parts, upload, queue=queue)
        count = await ctx.call(begin_upload, upload, queue=queue)
        parts = (Part(upload, number) for number in range(count))
        await ctx.map(upload_part, parts, queue=queue, concurrency=8)
        sha256 = await ctx.call(join_parts, upload, queue=queue)
    await ctx.call(discard_parts, upload, queue=queue)
    return sha256


def object_key(file: File) -> str:
    return f"{file.site}/{file.path.name}"


# Plain functions run on the worker's threads, so they may block. Each is safe to repeat.


@app.activity
def begin_upload(upload: Upload) -> int:
    """Returns the number of parts."""
    if not upload.source.is_file():
        raise Failure(f"There is no file {upload.source}.")  # No retry would help.
    upload.staging.mkdir(parents=True, exist_ok=True)
    return -(-upload.source.stat().st_size // PART_BYTES)


@app.activity
def upload_part(part: Part) -> None:
    with part.upload.source.open("rb") as source:
        source.seek(part.number * PART_BYTES)
        (part.upload.staging / f"{part.number:09}").write_bytes(source.read(PART_BYTES))


@app.activity
def join_parts(upload: Upload) -> str:
    upload.target.parent.mkdir(exist_ok=True)
    digest = hashlib.sha256()
    with upload.target.open("wb") as target:
        for part in sorted(upload.staging.iterdir()):
            digest.update(data := part.read_bytes())
            target.write(data)
    return digest.hexdigest()


@app.activity
def discard_parts(upload: Upload) -> None:
    shutil.rmtree(upload.staging, ignore_errors=True)
