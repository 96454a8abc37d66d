"""A two-phase job: find the commonest words in a folder of documents.

`execute` lists the folder and spawns a child for each document. It returns a memo of what it found,
so `finalize` merges exactly those documents, even if the folder has changed or the machine that ran
`execute` is gone.

    headrace run examples/two_phase_job.py:count_words \
        --input '{"folder": "docs", "pattern": "*.md", "scratch": ".headrace/counts"}'
"""

import asyncio
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from headrace import App, Context, Job, current_activity

app = App("two-phase-job")


@dataclass
class Corpus:
    folder: Path
    pattern: str
    scratch: Path
    """Where the children leave their counts: a job's children hand over data, not results."""


@dataclass
class Document:
    text: Path
    counts: Path


@dataclass
class Manifest:
    counts: list[Path]


class CountWords(Job[Corpus, Manifest, dict[str, int]]):
    async def execute(self, corpus: Corpus) -> Manifest:
        texts = await asyncio.to_thread(lambda: sorted(corpus.folder.glob(corpus.pattern)))
        scratch = corpus.scratch / current_activity().run_id
        documents = [Document(text, scratch / f"{n}.json") for n, text in enumerate(texts)]
        for document in documents:
            self.spawn(index_document, document)
        return Manifest([document.counts for document in documents])

    async def finalize(self, corpus: Corpus, memo: Manifest) -> dict[str, int]:
        total = Counter[str]()
        for counts in memo.counts:
            total.update(json.loads(await asyncio.to_thread(counts.read_text)))
        return dict(total.most_common(5))


count_words = app.job(CountWords, name="count_words", concurrency=50)


@app.workflow
async def index_document(ctx: Context, document: Document) -> None:
    await ctx.call(write_counts, document)


@app.activity
def write_counts(document: Document) -> None:
    words = re.findall(r"\w+", document.text.read_text(encoding="utf-8").lower())
    document.counts.parent.mkdir(parents=True, exist_ok=True)
    document.counts.write_text(json.dumps(Counter(words)))
