"""Holds a kazoo lock until standard input closes. Arguments: the server and the lock's path."""

import sys

from kazoo.client import KazooClient

client = KazooClient(sys.argv[1])
client.start()
with client.Lock(sys.argv[2], extra_lock_patterns=["-lock-"]):
    print("held", flush=True)
    sys.stdin.read()
client.stop()
