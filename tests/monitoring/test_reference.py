"""docs/metrics.md against the code."""

import re

from prometheus_client import CollectorRegistry

from negsync.controllers.gates.decision import Outcome
from negsync.model.errors import Fault
from negsync.runtime.metrics import Metrics, SampledGauge
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/metrics.md").read_text()


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


class Recording(CollectorRegistry):
    def __init__(self):
        super().__init__()
        self.declared = {}

    def register(self, collector):
        if isinstance(collector, SampledGauge):
            self.declared[collector.name] = ("gauge", list(collector.labels))
        else:
            [family] = collector.describe()
            name = family.name + ("_total" if family.type == "counter" else "")
            self.declared[name] = (family.type, list(collector._labelnames))
        super().register(collector)


def test_the_reference_lists_exactly_the_metrics_with_their_types_and_labels():
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|([^|]*)\|", PAGE, re.M)
    documented = {name: (type, quoted(labels)) for name, type, labels in rows}
    assert documented == Metrics(Recording()).registry.declared


def test_the_reference_lists_the_values_of_the_labels():
    def after(words):
        return set(quoted(PAGE.partition(words)[2].partition("\n\n")[0]))

    assert after("`result` is") == {"ok", *Fault}
    assert after("its gate opening:") == set(Outcome) - {Outcome.BY_HAND}
    samples = (each for family in Metrics(CollectorRegistry()).registry.collect() for each in family.samples)
    assert after("`method` is") >= {each.labels["method"] for each in samples if "method" in each.labels}
