//go:build real

package corpus_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

func nfsPath(pod *corev1.Pod, pv *corev1.PersistentVolume) string {
	return fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~nfs/%s", pod.UID, pv.Name)
}

// reportedNodeStates are reduced from public reports in which a mount fails, or a container crashes on its volume.
var reportedNodeStates = map[string]state{
	// nmaupu/freenas-provisioner#44, longhorn/longhorn#1799
	"a node has no NFS client": {
		says: `t\d+-node && (?i)NFS client|helper|mount\.nfs`, advises: "(?i)install && nfs-common|nfs-utils|NFS client",
		remedy: anyRemedy, build: func(s stage) string {
			_, pv := s.share()
			pod := s.hold(s.pod("app", "data"))
			return s.failMount(pod, "SetUp", pv, mountError("-t nfs nfs.invalid:"+pv.Spec.NFS.Path+" "+nfsPath(pod, pv),
				"mount: "+nfsPath(pod, pv)+": bad option; for several filesystems (e.g. nfs, cifs) "+
					"you might need a /sbin/mount.<type> helper program."))
		},
	},
	// longhorn/longhorn#1210 and #3994
	"multipathd holds a Longhorn device": {
		says: "(?i)multipath|busy", advises: "(?i)multipath", remedy: anyRemedy, build: func(s stage) string {
			_, pv := s.provisioned(s.install("driver.longhorn.io"))
			device := "/dev/longhorn/" + pv.Name
			return s.failMount(s.hold(s.pod("app", "data"), pv), "MountDevice", pv, "rpc error: code = Internal desc = "+
				mountError("-t ext4 -o defaults "+device+" "+stagingPath(pv),
					"mount: "+stagingPath(pv)+": "+device+" already mounted or mount point busy."))
		},
	},
	// kubernetes-retired/external-storage#320
	"EFS has no mount target in the zone": {
		says: "(?i)resolve|mount target", advises: "(?i)mount target", remedy: anyRemedy, build: func(s stage) string {
			const server = "fs-aaaaaaaa.efs.us-east-1.amazonaws.com" // A fake node never contacts a volume's server.
			pv := s.NFSVolume("v", "10Gi", s.Namespace)
			pv.Spec.NFS.Server = server
			s.bind("data", pv)
			pod := s.hold(s.pod("app", "data"))
			return s.failMount(pod, "SetUp", pv, mountError("-t nfs "+server+":"+pv.Spec.NFS.Path+" "+nfsPath(pod, pv),
				"mount.nfs: Failed to resolve server "+server+": No address associated with hostname"))
		},
	},
	// Azure/AKS#714 and #2383
	"an Azure Files key was rotated": {
		says: "(?i)credentials|password|Permission denied", advises: "azure-key", remedy: anyRemedy,
		build: func(s stage) string {
			s.Create(&corev1.Secret{ObjectMeta: s.meta("azure-key")})
			_, pv := s.provisioned(s.install("file.csi.azure.com", attachless), func(pv *corev1.PersistentVolume) {
				pv.Spec.CSI.NodeStageSecretRef = &corev1.SecretReference{Namespace: s.Namespace, Name: "azure-key"}
			})
			return s.failMount(s.hold(s.pod("app", "data")), "MountDevice", pv, "rpc error: code = Internal desc = "+
				mountError("-t cifs -o file_mode=0777,dir_mode=0777,actimeo=30,mfsymlinks,<masked> "+
					"//account.file.core.windows.net/share "+stagingPath(pv),
					"mount error(13): Permission denied\nRefer to the mount.cifs(8) manual page (e.g. man mount.cifs)"))
		},
	},
	// kubernetes-sigs/vsphere-csi-driver#92 and #1787, kubernetes/kubernetes#38068
	"a vSphere VM hides its disks' UUIDs": {
		says: `t\d+-node`, advises: "(?i)EnableUUID", remedy: anyRemedy, build: func(s stage) string {
			_, pv := s.provisioned(s.install(vsphere))
			return s.failMount(s.hold(s.pod("app", "data"), pv), "MountDevice", pv,
				"rpc error: code = NotFound desc = disk: 6000c293a5969080c92e3381b788c634 not attached to node")
		},
	},
	// sixeyed/kiamol#72
	"initdb finds lost+found": {
		says: `lost\+found`, advises: "subPath|PGDATA|subdirectory", remedy: anyRemedy, build: func(s stage) string {
			s.disk()
			return s.crashing(s.pod("app", "data"), "/var/lib/postgresql/data",
				`initdb: error: directory "/var/lib/postgresql/data" exists but is not empty
It contains a lost+found directory, perhaps due to it being a mount point.
Using a mount point directly as the data directory is not recommended.
Create a subdirectory under the mount point.
`)
		},
	},
	// pipe-cd/pipecd#2348
	"a rollout's new pod finds the old pod's lock": {
		says: `(?i)\block`, advises: "Recreate", remedy: anyRemedy, build: func(s stage) string {
			s.disk()
			d := s.deployment()
			mountAt(&d.Spec.Template.Spec, "/data")
			s.Create(d)
			s.WaitFor(d, "to be available", func() bool { return d.Status.AvailableReplicas == 1 })
			isNew := func(pod corev1.Pod) bool { return pod.Namespace == s.Namespace && pod.Annotations["version"] == "2" }
			// Otherwise the new pod would be ready for a moment, and the rollout would end.
			s.Nodes.HoldStart(func(pod *corev1.Pod) bool { return isNew(*pod) })
			s.Update(d, func() { d.Spec.Template.Annotations = map[string]string{"version": "2"} })
			pod := s.awaitPod(func(pod corev1.Pod) bool { return isNew(pod) && pod.Spec.NodeName != "" })
			s.crashLoop(pod, `level=error ts=2021-08-12T15:20:14.659Z caller=main.go:787 `+
				`err="opening storage failed: lock DB directory: resource temporarily unavailable"`)
			return "deploy/web"
		},
	},
}
