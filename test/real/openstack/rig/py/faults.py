"""Lets a test stall or fail the work on one volume, by making the file faults/EFFECT.OP.VOLUME."""
import os
import time


def meet(op, volume):
    """Waits while the operation is stalled, and returns whether it must fail."""
    while os.path.exists(f"/run/openstack/faults/stall.{op}.{volume}"):
        time.sleep(0.1)
    return os.path.exists(f"/run/openstack/faults/fail-late.{op}.{volume}")
