package cache

import (
	"cmp"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
)

// DirectoriesKey is an annotation that exists only in the cache. It lists the directories that a pod mounts, in far
// less memory than the pod's containers and volumes would take. Trimming drops a tenant's own annotation of this name.
const DirectoriesKey = "cache.moorage.dev/directories"

// maxPath is the length of the longest path that can be mounted.
const maxPath = 4096

// mountableServer matches every server name that a pod can mount. It also keeps a tenant's arbitrary text out of the
// commands that Moorage prints.
var mountableServer = regexp.MustCompile(`^[0-9a-z_.:-]{0,253}$`)

// podDirectory is an inline volume that is a directory, or a claim of which the pod mounts a subPath.
type podDirectory struct {
	volume.Place
	Claim  string  `json:"claim,omitempty"`
	Mounts []mount `json:"mounts,omitempty"`
}

type mount struct {
	SubPath  string `json:"subPath,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

func mountOf(m corev1.VolumeMount) mount {
	fixed, _, varies := strings.Cut(m.SubPathExpr, "$(")
	if varies {
		// The subPath can expand to any directory below its fixed prefix, so count it as a writable mount of the prefix.
		dir, _ := path.Split(fixed)
		return mount{SubPath: dir}
	}
	return mount{SubPath: cmp.Or(m.SubPath, fixed), ReadOnly: m.ReadOnly}
}

// mountsByVolume returns how a pod's containers mount each volume.
func mountsByVolume(spec *corev1.PodSpec) map[string][]mount {
	all := map[string][]mount{}
	add := func(mounts []corev1.VolumeMount) {
		for _, m := range mounts {
			all[m.Name] = append(all[m.Name], mountOf(m))
		}
	}
	for i := range spec.InitContainers {
		add(spec.InitContainers[i].VolumeMounts)
	}
	for i := range spec.Containers {
		add(spec.Containers[i].VolumeMounts)
	}
	for i := range spec.EphemeralContainers {
		add(spec.EphemeralContainers[i].VolumeMounts)
	}
	return all
}

// summarizeDirectories returns the value of DirectoriesKey for a pod, or "". The pod may already be trimmed.
func summarizeDirectories(pod *corev1.Pod) string {
	var all []podDirectory
	mounts := mountsByVolume(&pod.Spec)
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		d := podDirectory{
			Place: volume.InlinePlace(v), Claim: volume.ClaimName(pod, v), Mounts: slices.Compact(mounts[v.Name]),
		}
		hasSubPath := slices.ContainsFunc(d.Mounts, func(m mount) bool { return m.SubPath != "" })
		switch {
		case d.Dir == "" && d.Claim == "", len(d.Dir) > maxPath, !mountableServer.MatchString(d.Server):
			continue
		case (d.Claim != "" || d.IsSystemDir()) && !hasSubPath:
			continue // A claim is found through its PV, and a system directory never blocks a scrub.
		case len(d.Mounts) == 0:
			d.Mounts = []mount{{}}
		}
		for j := range d.Mounts {
			d.Mounts[j].ReadOnly = d.Mounts[j].ReadOnly || v.NFS != nil && v.NFS.ReadOnly ||
				v.CSI != nil && ptr.Deref(v.CSI.ReadOnly, false)
		}
		all = append(all, d)
	}
	switch {
	case len(all) > 0:
		text, _ := json.Marshal(all) // Strings and booleans always encode.
		return string(text)
	case len(pod.Spec.Containers) == 0:
		return pod.Annotations[DirectoriesKey]
	default:
		return ""
	}
}

// maxSharedSummary is the size of the largest summary that pods share. It limits the memory that the summaries of
// deleted pods take.
const maxSharedSummary = 4096

var summaries = lru.New(200)

// withDirectories adds a summary to a trimmed pod's annotations. Pods that have the same summary and no other
// annotations, such as those of a DaemonSet, share one map.
func withDirectories(annotations map[string]string, summary string) map[string]string {
	switch {
	case summary == "":
		return annotations
	case annotations != nil:
		annotations[DirectoriesKey] = summary
		return annotations
	}
	if same, known := summaries.Get(summary); known {
		return same.(map[string]string)
	}
	annotations = map[string]string{DirectoriesKey: summary}
	if len(summary) <= maxSharedSummary {
		summaries.Add(summary, annotations)
	}
	return annotations
}

// MountsDirectories reports whether a cached pod mounts a directory inline, or a subPath of a claim.
func MountsDirectories(pod *corev1.Pod) bool { return pod.Annotations[DirectoriesKey] != "" }

func directoriesOf(pod *corev1.Pod) []podDirectory {
	var all []podDirectory
	if MountsDirectories(pod) {
		_ = json.Unmarshal([]byte(pod.Annotations[DirectoriesKey]), &all) // This fails only for an edited bundle.
	}
	return all
}

// podPlaceKeys returns a pod's keys in the byPlace index. All network shares have one key, and each node has one. A key
// for each path would let a tenant fill the index.
func podPlaceKeys(pod *corev1.Pod) []string {
	var all []string
	for _, d := range directoriesOf(pod) {
		if d.Server != "" {
			all = append(all, keyShares)
		} else if d.Dir != "" {
			all = append(all, keyNodes+pod.Spec.NodeName)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
