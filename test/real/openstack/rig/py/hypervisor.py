"""nova-compute on Nova's own fake driver, with faults."""
import sys

from nova.cmd.compute import main  # first, because it patches the standard library
from nova import exception
from nova.virt import fake

import faults


def attach_volume(self, context, connection_info, instance, mountpoint, **_):
    if faults.meet("attach", connection_info["serial"]):
        raise exception.InternalError("no free port on the bus")


def detach_volume(self, context, connection_info, instance, mountpoint, **_):
    if faults.meet("detach", connection_info["serial"]):
        raise exception.DeviceDetachFailed(device=mountpoint, reason="the guest does not let go")


fake.FakeDriver.attach_volume = attach_volume
fake.FakeDriver.detach_volume = detach_volume
sys.exit(main())
