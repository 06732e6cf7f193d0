package undelete_test

import (
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/bed"
	"moorage.dev/moorage/test/fakecloud/ec2"
)

func adopts(s tenant) {
	disk := s.Cloud.AddDisk(bed.ZoneB, 7, map[string]string{"kubernetes.io/cluster/other": "owned"})
	adopt := "adopt " + disk + " --to data"
	s.run(1, "adopt disk --to data", "neither the ID")
	s.run(1, "adopt vol-0123 --to data", "has no disk")
	s.run(1, adopt+" --class none", "no StorageClass")
	s.run(0, adopt+" --dry-run", "would have", `cluster "other"`, "taken to be ext4")
	s.run(0, "adopt "+strings.ToUpper(disk)+" --to data --fs-type XFS")
	s.run(0, adopt+" --fs-type xfs")
	claim, pod := s.Claim("data", "1Gi", ""), s.Pod("app", "data")
	pv := s.WaitBound(claim)
	if pv.Spec.Capacity.Storage().String() != "7Gi" || pv.Spec.CSI.FSType != "xfs" || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || pv.Spec.NodeAffinity == nil {
		s.T().Errorf("the volume is %+v", pv.Spec)
	}
	s.WaitEvent(claim, "Adopted")
	s.run(1, "adopt "+disk+" --to second", "names it", "Nothing was changed")

	s.Create(pod)
	if s.WaitRunning(pod); pod.Spec.NodeName != bed.NodeB1 {
		s.T().Errorf("the pod runs on %s", pod.Spec.NodeName)
	}
	spare := s.Cloud.AddDisk(bed.ZoneA, 1, nil)
	s.run(1, "adopt "+spare+" --to data", "exists")
	manifest := filepath.Join(s.Cluster.Dir, s.Namespace+".yaml")
	s.Must(os.WriteFile(manifest, []byte(s.run(0, "adopt "+spare+" --to git --block -o yaml").Stdout), 0o600))
	if out := s.Tool("kubectl", "apply", "-f", manifest); strings.Count(out, "created") != 2 {
		s.T().Errorf("printing made something, or too little was printed: %s", out)
	}
	s.WaitBound(s.Claim("git", "1Gi", ""))

	held := s.Cloud.AddDisk(bed.ZoneA, 1, nil)
	s.Cloud.(*ec2.Cloud).AttachOutOfBand(held, s.Cloud.AddInstance(bed.ZoneA))
	s.run(1, "adopt "+held+" --to held", "is attached to machine")
}
