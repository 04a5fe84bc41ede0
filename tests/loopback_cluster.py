"""A Ray cluster on loopback, whose nodes each have a cache of their own."""

import contextlib
import os
import secrets
import tempfile
from unittest import mock


class Nodes:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.address = cluster, folder, cluster.address
        self.caches = []

    def add(self, cpus=1, **variables):
        self.caches.append(f"{self.folder}/cache-{len(self.caches)}")
        variables["TRVS_CACHE_DIR"] = self.caches[-1]
        return self.cluster.add_node(num_cpus=cpus, env_vars=variables, object_store_memory=1 << 27)

    def kill(self, node):
        self.cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def loopback_cluster():
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        settings = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_AUTH_MODE": "token",
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, settings):
            from ray.cluster_utils import Cluster

            quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
            head = {"num_cpus": 0, "include_dashboard": False, "object_store_memory": 1 << 27}
            cluster = Cluster(True, head_node_args={**head, "_system_config": quick})
            try:
                yield Nodes(cluster, folder)
            finally:
                cluster.shutdown()
