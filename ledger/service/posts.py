"""Responses from several senders in one commit. Each has its own outcome."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..records.runs import Submission, Via
from ..records.views import Receipt
from ..store.database import Store
from . import replies, submissions
from .writer import Job, Writer


class Post(NamedTuple):
    actor: str
    run: str
    sent: Submission
    via: Via


def record(store: Store, writer: Writer, posts: Sequence[Post]) -> Iterator[Receipt | Exception]:
    jobs = [
        Job(partial(submissions.submit, name=run, submissions=[sent], via=via), actor)
        for actor, run, sent, via in posts
    ]
    writer.execute_all(jobs)
    for post, job in zip(posts, jobs, strict=True):
        try:
            (verdict,), signed = job.outcome()
            yield replies.to_one(store, post.run, verdict, signed)
        except Exception as error:
            yield error
