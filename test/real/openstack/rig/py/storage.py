"""Cinder's own fake driver, with multi-attach and faults."""
from cinder import exception
from cinder.tests import fake_driver

import faults


class Driver(fake_driver.FakeLoggingVolumeDriver):
    def create_volume(self, volume):
        if faults.meet("create", volume.display_name):
            raise exception.VolumeBackendAPIException(data="the test asked for this")

    def delete_volume(self, volume):
        if faults.meet("delete", volume.id):
            raise exception.VolumeBackendAPIException(data="the test asked for this")

    def _update_volume_stats(self):
        super()._update_volume_stats()
        for pool in self._stats["pools"]:
            pool.update(multiattach=True, total_capacity_gb="infinite", free_capacity_gb="infinite")
