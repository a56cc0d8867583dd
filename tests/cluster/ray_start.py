"""`ray start` for a node whose address is known: `ray_start.py ADDRESS [OPTION...]`.

Once several nodes are allowed, each of Ray's processes finds its address by asking for a route to
a public DNS server. So only this process allows them, and it is told the answer.
"""

import sys

from ray._private import ray_constants, services
from ray.scripts.scripts import start

if __name__ == "__main__":
    address, *options = sys.argv[1:]
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda *_: address
    start([f"--node-ip-address={address}", *options])
