"""The view of free-text answers, which have no score."""

from collections.abc import Iterator

from evidence_ledger.protocols.answers.protocol import AnswersFigures

from ..blocks import Block, Text
from ..spans import code
from ..wording import counted
from . import View


class AnswersView(View[AnswersFigures]):
    def answer(self, report: AnswersFigures) -> Iterator[Block]:
        cases = counted(report["cases"], "case")
        yield Text(f"Free-text answers to {cases}, with no reference and no score.")
        yield Text(
            ("To compare two such runs on a rubric: ", code("evidence-ledger blind build --help"))
        )


VIEW = AnswersView()
