//go:build real

package corpus_test

import (
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/stock"
)

func (s stage) restore(changes ...claimChange) string {
	return "pvc/" + s.claim("copy", s.Name("class"),
		append(changes, from(stock.FromSnapshot("nightly")), selected(s.node))...).Name
}

var snapshotStates = map[string]state{
	// kubernetes/minikube#10139
	"a restore waits for a snapshot with no class": {
		reason: "SnapshotFailed", says: "hostpath-snapclass", remedy: byCommand, build: func(s stage) string {
			claim, _ := s.disk()
			s.snapshot("nightly", claim, "hostpath-snapclass")
			return s.restore()
		},
	},
	"a snapshot of a claim that does not exist": {
		reason: "SnapshotFailed", says: `"dta" does not exist`, build: func(s stage) string {
			s.snapshot("nightly", s.Claim("dta", "1Gi", ""), "default")
			return "volumesnapshot/nightly"
		},
	},
	// kubernetes-csi/external-snapshotter#349
	"a snapshot of a claim that is being deleted": {
		reason: "SnapshotFailed", says: "is being deleted", build: func(s stage) string {
			claim, _ := s.disk()
			s.running("app")
			s.Delete(claim)
			s.snapshot("nightly", claim, "default")
			return "vs/nightly"
		},
	},
	"the cloud denies a snapshot": {reason: "SnapshotFailed", says: "UnauthorizedOperation", build: func(s stage) string {
		claim, pv := s.disk()
		s.fault(fakecloud.Snapshot, pv.Spec.CSI.VolumeHandle, fakecloud.Deny)
		s.snapshot("nightly", claim, "default")
		return "volumesnapshot/nightly"
	}},
	// velero-io/velero#8120
	"a restore with no pod keeps its deleted snapshot": {
		reason: "FinalizerRemains", says: `claim "copy" is still to be restored`, remedy: atRisk,
		build: func(s stage) string {
			_, snapshot := s.ready()
			s.WaitEvent(s.claim("copy", s.Name("class"), from(stock.FromSnapshot("nightly"))), "WaitForFirstConsumer")
			s.Delete(snapshot)
			return "volumesnapshot/nightly"
		},
	},
	// kubernetes-csi/external-provisioner#1507
	"a provisioner leaves its finalizer on a snapshot": {
		reason: "FinalizerRemains", says: "the driver's provisioner", remedy: atRisk, takesRisk: true,
		build: func(s stage) string {
			_, snapshot := s.ready()
			s.addFinalizer(snapshot, "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection")
			s.Delete(snapshot)
			return "volumesnapshot/nightly"
		},
	},
	"a restore of a snapshot that does not exist": {
		reason: "WaitingForDataSource", says: `"nightly", which does not exist`, build: func(s stage) string {
			s.class()
			return s.restore()
		},
	},
	"a restore that is too small": {
		reason: "ProvisioningFailed", says: "more than the claim requests|less than the size", build: func(s stage) string {
			s.ready()
			return s.restore(sized("5Gi"))
		},
	},
	"a clone of a claim that does not exist": {
		reason: "WaitingForDataSource", says: `"dta", which does not exist`, build: func(s stage) string {
			return "pvc/" + s.claim("copy", s.class(), from(stock.FromClaim("dta")), selected(s.node)).Name
		},
	},
}
