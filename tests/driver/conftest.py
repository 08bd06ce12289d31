import pytest

from benchmarks.local_cluster import LocalCluster


@pytest.fixture(scope="module")
def cluster():
    """`ray start --head` with three logical GPUs, which this process has joined."""
    import ray
    from ray._raylet import AuthenticationTokenLoader

    from orchestrator.cluster.connect import connected

    with LocalCluster() as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.env.items():
            patch.setenv(name, value)
        cluster.head(3, 3)
        AuthenticationTokenLoader.instance().reset_cache()
        with connected(None, False, print) as joined:
            assert joined
            assert ray.cluster_resources()["GPU"] == 3
            yield cluster
    AuthenticationTokenLoader.instance().reset_cache()
