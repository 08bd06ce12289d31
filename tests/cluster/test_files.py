import subprocess

import pytest
import yaml
from ray.autoscaler._private.util import validate_config
from uv import find_uv_bin

from orchestrator.cluster.inventory import worker_limits
from orchestrator.model.capacity import Node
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


def kuberay_job():
    """Return the claim, the job, and the job's pods, of which the first is the head."""
    files = (ROOT / f"examples/kuberay-{name}.yaml" for name in ("volume", "job"))
    claim, job = (yaml.safe_load(file.read_text()) for file in files)  # so deleting the job spares the claim
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    templates = [group["template"] for group in groups]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}
    return claim, job, [pod | template for template in templates]


@pytest.mark.slow  # downloads the schemas
def test_the_kuberay_jobs_pods_meet_the_schema_of_kubernetes(tmp_path):
    def validate(*resources):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(resources))
        command = [find_uv_bin(), "tool", "run", "kubernetes-validate==1.37.0", "--strict", "all.yaml"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    claim, _, pods = kuberay_job()
    said = validate(claim, *pods, pods[0] | {"spec": pods[0]["spec"] | {"volums": []}})
    assert (said.count("passed for resource"), "volums" in said) == (3, True), said


def test_the_kuberay_job_keeps_its_results_and_demands_a_token():
    claim, job, pods = kuberay_job()
    assert job["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert "RAY_AUTH" not in yaml.safe_dump(job)  # the operator would not know that token
    head = pods[0]
    (mount,), (volume,) = head["spec"]["containers"][0]["volumeMounts"], head["spec"]["volumes"]
    assert volume == {
        "name": mount["name"],
        "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]},
    }
    assert f"--out {mount['mountPath']}/" in job["spec"]["entrypoint"]
