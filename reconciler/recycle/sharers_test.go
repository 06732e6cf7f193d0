package recycle

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

type (
	mount    = corev1.VolumeMount
	pvSource = corev1.PersistentVolumeSource
)

func nfsAt(server, dir string) *corev1.NFSVolumeSource {
	return &corev1.NFSVolumeSource{Server: server, Path: dir}
}

func efsAt(handle string) pvSource {
	return pvSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "efs.csi.aws.com", VolumeHandle: handle}}
}

func podMounting(source corev1.VolumeSource, m mount) *corev1.Pod {
	pod := podUsing("lab", "reader", "")
	m.Name = "v"
	pod.Spec.Volumes = []corev1.Volume{{Name: m.Name, VolumeSource: source}}
	pod.Spec.InitContainers, pod.Spec.Containers = []corev1.Container{{VolumeMounts: []mount{m}}}, []corev1.Container{{}}
	return pod
}

func podOnShare(server, dir string, m mount) *corev1.Pod {
	return podMounting(corev1.VolumeSource{NFS: nfsAt(server, dir)}, m)
}

func podOnNode(node, dir string, m mount) *corev1.Pod {
	pod := podMounting(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}, m)
	pod.Spec.NodeName = node
	return pod
}

func retainedAt(source pvSource) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "kept"}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: source, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
		ClaimRef:    volume.ClaimRef("lab", "kept", "kept"),
	}}
}

func pinned(pv *corev1.PersistentVolume, label, node string) *corev1.PersistentVolume {
	pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
			},
		}}},
	}
	return pv
}

// What happens to a scrub beside another object.
const (
	goesOn = "goes on"
	waits  = "waits"
	// With these two, the operator can end the wait with the command in the event.
	doubtsServer = "moorage.dev/different-servers"
	doubtsParent = "moorage.dev/ignore-parent-mounts"
)

func TestWhatElseUsesTheDirectoryHoldsTheScrub(t *testing.T) {
	share := pvSource{NFS: nfsAt("filer", "/exports/a")}
	local := pvSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/data/a"}}
	onShare := func(server, dir string) cache.Object { return retainedAt(pvSource{NFS: nfsAt(server, dir)}) }
	onNode := func(dir string) *corev1.PersistentVolume {
		return retainedAt(pvSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}})
	}
	finished := podOnShare("filer", "/exports/a", mount{})
	readOnly := nfsAt("filer", "/exports")
	recycled := retainedAt(pvSource{NFS: nfsAt("filer", "/exports")})
	finished.Status.Phase = corev1.PodSucceeded
	readOnly.ReadOnly = true
	recycled.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	inlineCSI := corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{
		Driver: "nfs.csi.k8s.io", VolumeAttributes: map[string]string{"server": "filer", "share": "/exports", "subDir": "a"},
	}}
	for name, test := range map[string]struct {
		recycled pvSource
		other    cache.Object
		want     string
	}{
		"a pod at it":                {share, podOnShare("FILER.", "/exports//a/", mount{ReadOnly: true}), waits},
		"a pod inside it":            {share, podOnShare("filer", "/exports/a/db", mount{}), waits},
		"a pod with the NFS driver":  {share, podMounting(inlineCSI, mount{}), waits},
		"a pod beside it":            {share, podOnShare("filer", "/exports/ab", mount{}), goesOn},
		"a finished pod":             {share, finished, goesOn},
		"a pod with the address":     {share, podOnShare("10.0.0.5", "/exports/a", mount{}), doubtsServer},
		"a pod that names no server": {share, podOnShare("x;reboot", "/exports/a", mount{}), goesOn},
		"a subPath into it": {share,
			podOnShare("filer", "/", mount{SubPath: "exports/a/db", ReadOnly: true}), waits},
		"a subPath beside it": {share, podOnShare("filer", "/exports", mount{SubPath: "b"}), goesOn},
		"a subPathExpr that may be it": {share,
			podOnShare("filer", "/", mount{SubPathExpr: "exports/a$(N)", ReadOnly: true}), doubtsParent},
		"a subPathExpr beside it":        {share, podOnShare("filer", "/", mount{SubPathExpr: "logs/$(POD)"}), goesOn},
		"a pod above it":                 {share, podOnShare("filer.example.com", "/exports", mount{}), doubtsParent},
		"a reader above it":              {share, podOnShare("filer", "/exports", mount{ReadOnly: true}), goesOn},
		"a pod at another server's root": {share, podOnShare("other", "/", mount{}), goesOn},
		"a node's directory":             {share, podOnNode("n1", "/exports/a", mount{}), goesOn},

		"a hostPath inside it":       {local, podOnNode("n1", "/var/lib/data/a/db", mount{}), waits},
		"a hostPath on another node": {local, podOnNode("n2", "/var/lib/data/a", mount{}), goesOn},
		"a hostPath above it":        {local, podOnNode("n1", "/var/lib/data", mount{}), doubtsParent},
		"a node agent":               {local, podOnNode("n1", "/", mount{}), goesOn},
		"a subPath of the root":      {local, podOnNode("n1", "/", mount{SubPath: "var/lib/data/a"}), waits},
		"a PV by another label":      {local, pinned(onNode("/var/lib/data/a/db"), "alias", "n1"), waits},
		"a PV on every node":         {local, onNode("/var/lib/data/a/db"), waits},
		"a PV on another node":       {local, pinned(onNode("/var/lib/data/a"), "name", "n2"), goesOn},
		"a node agent's PV":          {local, onNode("/var/lib"), goesOn},

		"a PV with the full name": {share, onShare("filer.example.com", "/exports/a/db"), doubtsServer},
		"a PV with the address":   {share, onShare("10.0.0.5", "/exports/a"), doubtsServer},
		"a PV with an alias":      {share, onShare("nas", "/exports/a/db"), doubtsServer},
		"another spelling of IPv6": {pvSource{NFS: nfsAt("[FD00::1]", "/a")},
			onShare("fd00:0:0:0:0:0:0:0001", "/a/db"), waits},
		"a mapped IPv4 address":         {pvSource{NFS: nfsAt("10.0.0.5", "/a")}, onShare("::ffff:10.0.0.5", "/a/db"), waits},
		"a PV above it":                 {share, onShare("filer", "/exports"), doubtsParent},
		"a read-only PV above it":       {share, retainedAt(pvSource{NFS: readOnly}), goesOn},
		"an unused, recycled PV above":  {share, recycled, goesOn},
		"a PV at another server's root": {share, onShare("other", "/"), goesOn},

		"EFS by its DNS name": {efsAt("fs-1:/a"),
			podOnShare("us-east-1a.fs-1.efs.us-east-1.amazonaws.com", "/a", mount{}), waits},
		"another EFS by its DNS name": {efsAt("fs-1:/a"),
			podOnShare("fs-2.efs.us-east-1.amazonaws.com", "/a", mount{}), goesOn},
		"an access point of the root":  {efsAt("fs-1"), retainedAt(efsAt("fs-1::fsap-1")), doubtsServer},
		"the root of an access point":  {efsAt("fs-1::fsap-1"), retainedAt(efsAt("fs-1")), doubtsParent},
		"a directory of the same EFS":  {efsAt("fs-1::fsap-1"), retainedAt(efsAt("fs-1:/db")), doubtsServer},
		"an access point of other EFS": {efsAt("fs-1"), retainedAt(efsAt("fs-2::fsap-1")), goesOn},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.pv.Spec.PersistentVolumeSource, w.others = test.recycled, []cache.Object{test.other}
			pinned(w.pv, "name", "n1")
			for _, node := range []string{"n1", "n2"} {
				w.others = append(w.others,
					&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node, Labels: map[string]string{"name": node, "alias": node}}})
			}
			if test.want != goesOn {
				step := w.next()
				w.expect(step, engine.VerbWait, reason.RecycleWaiting, test.other.GetName())
				_, command, _ := strings.Cut(step.Why.Message, "kubectl annotate pv share --overwrite ")
				key, value, _ := strings.Cut(command, "=")
				if test.want == waits && command == "" {
					w.pv.Annotations[doubtsServer], w.pv.Annotations[doubtsParent] = "filer,fs-1,10.0.0.5,fd00::1", "true"
					w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, test.other.GetName())
					w.others = w.others[1:]
				} else if w.pv.Annotations[key] = strings.Trim(value, "'"); key != test.want {
					t.Fatalf("want %s, and the event says: %s", test.want, step.Why.Message)
				}
			}
			w.reach(over)
		})
	}
}

func TestASubPathOfAParentVolumeHoldsTheScrub(t *testing.T) {
	w := newWorld(t)
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "kept"}}
	w.pv.Annotations[doubtsParent] = "true"
	w.others = []cache.Object{
		retainedAt(pvSource{NFS: nfsAt("filer", "/")}), podMounting(claim, mount{SubPath: "share/db"}),
	}
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, `pod "lab/reader"`)
	w.others[1] = podMounting(claim, mount{SubPath: "other"})
	w.reach(over)
}

func TestAPodOfTheSameSecondAsANewClaimHoldsTheScrub(t *testing.T) {
	w, successor, pod := newWorld(t), claimNamed("data", "new"), podUsing("shop", "db", "data")
	successor.Spec.VolumeName = "next"
	successor.CreationTimestamp = *w.pv.Status.LastPhaseTransitionTime
	pod.CreationTimestamp = *w.pv.Status.LastPhaseTransitionTime
	w.others = []cache.Object{successor, pod}
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "Delete the pod")
	pod.CreationTimestamp = metav1.NewTime(w.now)
	w.reach(over)
}

func TestTheScrubRestsOnEveryNamespace(t *testing.T) {
	step := newWorld(t).reach(liftGate).next()
	for _, kind := range []cache.Kind{cache.Volume, cache.Claim, cache.Pod} {
		if !slices.Contains(step.RestsOn, cache.Ref{Kind: kind}) {
			t.Errorf("%s rests on %v, which would miss a %s that the cache lacks", step, step.RestsOn, kind)
		}
	}
}
