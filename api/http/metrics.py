"""The ledger's counts for Prometheus. They are read from the database, so a restart loses none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from flask import Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.records import limits
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import RunState

from ..render.wording import inert

_INFO = ("run", "state", "protocol", "suite", "suite_version", "candidate")
_FLAGS = ("retrospective", "retracted")


def exposition(ledger: Connection) -> Response:
    text = generate_latest(_Collector(ledger))
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@dataclass(frozen=True, slots=True)
class _Collector:
    ledger: Connection

    def collect(self) -> Iterator[Metric]:
        by_state = _gauge("runs", "Runs by state.", "state")
        info = _gauge("run_info", "What each run is. Always 1.", *_INFO, *_FLAGS)
        planned = _gauge("planned_trials", "Planned trials.", "run")
        trials = _gauge(
            "trials", "Trials by status. In an open run, missing means unanswered.", "run", "status"
        )
        agreements = _gauge("agreements", "Agreeing trials, once a run has a report.", "run")
        values = _gauge("metric_value", "A task's metrics, once graded.", "run", "metric")
        rejections = CounterMetricFamily(
            "evidence_ledger_rejections", "Refused submissions.", labels=["run"]
        )
        states: Counter[str] = Counter()
        for view in every("runs", self.ledger.runs, limit=limits.PAGE_ITEMS):
            run, suite = view["run"], view["suite"]
            states[view["state"]] += 1
            about = view | {"suite": suite["name"], "suite_version": suite["version"]}
            flags = (str(view[name]).lower() for name in _FLAGS)
            info.add_metric([*(inert(about[name]) for name in _INFO), *flags], 1)
            planned.add_metric([run], view["planned_trials"])
            for status, count in view["status_counts"].items():
                trials.add_metric([run, status], count)
            if "agreements" in view.get("headline", {}):
                agreements.add_metric([run], view["headline"]["agreements"])
            for metric, figures in view.get("headline", {}).get("metrics", {}).items():
                if figures["value"] is not None:
                    values.add_metric([run, inert(metric)], figures["value"])
            rejections.add_metric([run], view["rejections"])
        for state in RunState:
            by_state.add_metric([state.value], states[state.value])
        size = Checkpoint.unverified(self.ledger.checkpoint()).size
        yield CounterMetricFamily("evidence_ledger_events", "Events in the log.", size)
        yield from (by_state, info, planned, trials, agreements, values, rejections)


def _gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"evidence_ledger_{name}", about, labels=labels)
