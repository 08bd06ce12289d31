import pytest
import yaml
from ray.autoscaler._private.util import validate_config

from orchestrator.cluster.inventory import worker_limits
from orchestrator.steer.capacity import Node
from tests.kit import ROOT


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/cluster-aws-spot.yaml"])
def test_a_cluster_file_meets_rays_schema_and_mounts_what_exists(name):
    config = {"cluster_synced_files": []} | yaml.safe_load((ROOT / name).read_text())  # `ray up` adds it
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})


def test_the_spot_example_tells_what_may_be_added():
    config = yaml.safe_load((ROOT / "examples/cluster-aws-spot.yaml").read_text())
    assert worker_limits(config) == {Node(1, 8, "A10G"): 8}
