"""How a sweep's settings reach its slots."""

import random

import pytest
import ray
from ray import cloudpickle

from orchestrator.cluster.settings_ref import PART_BYTES, SettingsRef, keep_in_own_memory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


@pytest.mark.parametrize("joined", [False, True])
def test_large_settings_arrive_whole_in_another_process(joined):
    settings = random.Random(0).randbytes(30 * PART_BYTES)
    assert ray.get(ray.remote(SettingsRef.open).remote(SettingsRef(settings, joined))) == settings


def test_no_part_is_in_the_object_store():
    parts = cloudpickle.loads(keep_in_own_memory(bytes(2 * PART_BYTES + 1)))
    assert [len(part) for part in ray.get(parts)] == [PART_BYTES, PART_BYTES, 1]
    places = ray.experimental.get_object_locations(parts)
    assert [places[part]["node_ids"] for part in parts] == [[], [], []]


def test_a_secret_stays_out_of_the_references_however_slow_the_driver_is(monkeypatch):
    dumps = cloudpickle.dumps

    def slow_dumps(value, *arguments, **options):
        if isinstance(value, list) and value and isinstance(value[0], ray.ObjectRef):
            ray.wait(value, timeout=3)
        return dumps(value, *arguments, **options)

    monkeypatch.setattr(cloudpickle, "dumps", slow_dumps)
    references = keep_in_own_memory(b"hf_secret")
    assert ray.get(cloudpickle.loads(references)) == [b"hf_secret"]
    assert b"hf_secret" not in references
