package undelete_test

import (
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

func adopts(s tenant) {
	disk := s.Cloud.AddDisk(bed.ZoneB, 7, map[string]string{"kubernetes.io/cluster/other": "owned"})
	adopt := "adopt " + disk + " --to data --from-cluster other"
	s.run(1, adopt, "--fs-type", "--block")
	s.run(1, adopt+" -o yaml", "--fs-type", "--block")
	s.run(1, adopt+" --block=false", "--fs-type", "--block")
	s.run(1, adopt+" --fs-type=", "--fs-type", "--block")
	s.run(1, adopt+" --fs-type raw", `"raw"`, "ext4")
	s.run(1, "adopt disk --to data --block", "neither the ID")
	s.run(1, "adopt vol-0123 --to data --block", "has no disk")
	s.run(1, adopt+" --block --class none", "no StorageClass")
	s.run(1, "adopt "+disk+" --to data --block", `cluster "other"`, "--from-cluster", "Nothing was changed")
	s.run(0, adopt+" --block --dry-run", "would have")
	s.run(0, "adopt "+strings.ToUpper(disk)+" --to data --fs-type XFS --from-cluster other")
	s.run(0, adopt+" --fs-type xfs")
	s.run(1, adopt+" --block", "--fs-type xfs", "Nothing was changed")
	claim, pod := s.Claim("data", "1Gi", ""), s.Pod("app", "data")
	pv := s.WaitBound(claim)
	if pv.Spec.Capacity.Storage().String() != "7Gi" || pv.Spec.CSI.FSType != "xfs" ||
		pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || pv.Spec.NodeAffinity == nil {
		s.T().Errorf("the volume is %+v", pv.Spec)
	}
	s.WaitEvent(claim, "Adopted")
	s.run(1, "adopt "+disk+" --to second --block", "names it", "Nothing was changed")

	s.Create(pod)
	s.WaitRunning(pod)
	if pod.Spec.NodeName != bed.NodeB1 {
		s.T().Errorf("the pod runs on %s", pod.Spec.NodeName)
	}
	spare := s.Cloud.AddDisk(bed.ZoneA, 1, nil)
	s.run(1, "adopt "+spare+" --to data --block", "exists")
	manifest := filepath.Join(s.Cluster.Dir, s.Namespace+".yaml")
	s.Must(os.WriteFile(manifest, []byte(s.run(0, "adopt "+spare+" --to git --block -o yaml").Stdout), 0o600))
	if out := s.Tool("kubectl", "apply", "-f", manifest); strings.Count(out, "created") != 2 {
		s.T().Errorf("printing made something, or too little was printed: %s", out)
	}
	s.WaitBound(s.Claim("git", "1Gi", ""))

	autoMode := s.CSIVolume("auto", "1Gi", "auto", "ebs.csi.eks.amazonaws.com")
	autoMode.Spec.CSI.VolumeHandle = s.Cloud.AddDisk(bed.ZoneA, 1, nil)
	s.Create(autoMode)
	s.run(1, "adopt "+autoMode.Spec.CSI.VolumeHandle+" --to auto --block", autoMode.Name, "Nothing was changed")

	held := s.Cloud.AddDisk(bed.ZoneA, 1, nil)
	s.Cloud.(*ec2.Cloud).AttachOutOfBand(held, s.Cloud.AddInstance(bed.ZoneA))
	s.run(1, "adopt "+held+" --to held --block", "is attached to machine")
}
