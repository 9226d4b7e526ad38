"""One Ray node on loopback, for as long as standard input is open: `ray_node.py FOLDER CORES GPUS [HEAD]`.

`ray start` will not do. Even without the dashboard and usage reports it starts an API server, which asks the clouds'
metadata services where it runs, and tells Ray's makers that reports are off.
"""

import os
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams


class QuietNode(Node):
    def start_api_server(self, **_):
        pass


if __name__ == "__main__":
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"  # or Ray looks for a route to the internet
    folder, cores, gpus, *head = sys.argv[1:]
    # A lost node is noticed in seconds, and no process is started before it is needed.
    config = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}
    config |= {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
    config |= {"enable_metrics_collection": False}
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head[0] if head else None,
        num_cpus=int(cores),
        num_gpus=int(gpus),
        resources={"TPU": 0},  # a TPU's kind would be asked of a metadata service
        object_store_memory=80 * 2**20,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config=None if head else config,
    )
    node = QuietNode(parameters, head=not head)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
