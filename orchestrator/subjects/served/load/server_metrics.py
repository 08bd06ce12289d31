"""What a server says about itself: a JSON object after the trial, or Prometheus's text around a load."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


def is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def json_metrics(text: str) -> dict[str, Any]:
    """Raise `ValueError` unless it is an object."""
    if not isinstance(found := json.loads(text), dict):
        raise ValueError("it is not an object of metrics")
    return found


@dataclass
class Scrape:
    """Prometheus's metrics at one moment. Totals and observations are sums over their labels."""

    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # of histograms and summaries
    counts: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    gauges: dict[str, float] = field(default_factory=dict)

    def since(self, before: "Scrape") -> dict[str, float | None]:
        """Return each counter's change, the mean of each histogram's new values, and each gauge."""
        found = {name: total - before.totals[name] for name, total in self.totals.items()}
        found = {name: change if change >= 0 else math.nan for name, change in found.items()}  # it was reset
        for name, total in self.sums.items():
            count = self.counts[name] - before.counts[name]
            found[f"{name}_mean"] = (total - before.sums[name]) / count if count > 0 else math.nan
        return {column(name): v if math.isfinite(v) else None for name, v in (found | self.gauges).items()}


def scrape(text: str) -> Scrape:
    """Raise `ValueError` unless it is in Prometheus's text format."""
    from prometheus_client.parser import text_string_to_metric_families

    found = Scrape()
    for family in text_string_to_metric_families(text):
        samples = [one for one in family.samples if not one.name.endswith(("_created", "_info"))]
        labels = {label for sample in samples for label in sample.labels}
        differing = sorted(name for name in labels if len({one.labels.get(name) for one in samples}) > 1)
        for sample in samples:
            if family.type == "counter" or (family.type == "unknown" and sample.name.endswith("_total")):
                found.totals[sample.name] += sample.value
            elif family.type not in ("histogram", "summary"):
                values = (sample.labels.get(label, "") for label in differing)
                found.gauges["_".join([sample.name, *values])] = sample.value
            elif sample.name == f"{family.name}_sum":
                found.sums[family.name] += sample.value
            elif sample.name == f"{family.name}_count":
                found.counts[family.name] += sample.value
    return found


def column(name: str) -> str:
    """Return a name that `require` can hold: vllm:prompt_tokens_total is vllm.prompt_tokens_total."""
    return ".".join(re.sub(r"[\W_]+", "_", part) for part in name.split(":") if part)
