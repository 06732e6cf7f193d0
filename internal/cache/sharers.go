package cache

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// SharersOf returns the other objects that would lose data if a PV were erased (P2). Those are the other PVs of the
// same disk, and the PVs and pods whose directories overlap the PV's directory. If another PV is itself being recycled,
// only its claim and its pods count, unless its directory is inside this PV's directory.
func (c *Cluster) SharersOf(pv *corev1.PersistentVolume) (holders Holders) {
	if IsDirectory(pv) {
		s := c.scrubOf(pv)
		return append(s.volumeHolders(), s.podHolders()...)
	}
	for _, twin := range c.TwinsOf(pv) {
		if !volume.BeingRecycled(twin) { // HoldersOf reports the users of every twin.
			holders = append(holders, erasedHolder(twin))
		}
	}
	return holders
}

func erasedHolder(pv *corev1.PersistentVolume) Holder {
	return Holder{
		Ref: RefOf(pv), Why: fmt.Sprintf("volume %q would be erased with it", pv.Name),
		Fix: fmt.Sprintf("If nobody needs the data of volume %q, set that volume to Retain and delete it. "+
			"Otherwise do not recycle this volume", pv.Name),
	}
}

// scrub is a directory that is to be erased.
type scrub struct {
	*Cluster
	pv    *corev1.PersistentVolume
	place volume.Place
	// nodes are the nodes that have the directory. The list is empty if the directory is on a server.
	nodes []*corev1.Node
	// differentServers and ignoresParents are an administrator's overrides, from the PV's annotations.
	differentServers []string
	ignoresParents   bool
}

func (c *Cluster) scrubOf(pv *corev1.PersistentVolume) scrub {
	s := scrub{Cluster: c, pv: pv, place: volume.PlaceOf(pv)}
	s.ignoresParents = strings.EqualFold(strings.TrimSpace(pv.Annotations[volume.AnnIgnoreParentMounts]), "true")
	for name := range strings.SplitSeq(pv.Annotations[volume.AnnDifferentServers], ",") {
		if name := volume.ServerName(name); name != "" {
			s.differentServers = append(s.differentServers, name)
		}
	}
	if s.place.Server == "" {
		s.nodes = nodesWith(pv, c.Nodes.List())
		slices.SortFunc(s.nodes, CompareNames)
	}
	return s
}

// nodesWith returns the nodes that a PV's node affinity allows. An affinity that cannot be parsed allows all nodes.
func nodesWith(pv *corev1.PersistentVolume, nodes []*corev1.Node) []*corev1.Node {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nodes
	}
	selector := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		matches, err := selector.Match(node)
		return !matches && err == nil
	})
}

func (s scrub) locate(other volume.Place) volume.Position {
	if other.Export() != s.place.Export() && slices.Contains(s.differentServers, other.Export()) {
		return volume.Apart
	}
	return s.place.Locate(other)
}

// blockedByParent reports whether a writable mount of a parent directory blocks the scrub. System directories do not
// count, because node agents mount them. Nor do servers with an unrelated name, because many servers export "/". Either
// would otherwise block every scrub in the cluster.
func (s scrub) blockedByParent(parent volume.Place) bool {
	return !s.ignoresParents && !parent.IsSystemDir() && s.place.ServerResembles(parent)
}

func (s scrub) volumeHolders() (holders Holders) {
	for _, other := range distinct(s.VolumesNear(s.pv)) {
		there := volume.PlaceOf(other)
		if other.Name == s.pv.Name || there.Server == "" && !s.sharesNode(other) {
			continue
		}
		switch position := s.locate(there); position {
		case volume.Same, volume.Inside:
			var found Holders
			if position == volume.Inside || !volume.BeingRecycled(other) {
				found = Holders{erasedHolder(other)}
			}
			for _, user := range s.usersOf(other) {
				user.Why += fmt.Sprintf(" (its volume %q is in the same directory)", other.Name)
				found = append(found, user)
			}
			if len(found) > 0 {
				found[0] = s.withServerAdvice(found[0], there)
			}
			holders = append(holders, found...)
		case volume.Above:
			holders = append(holders, s.parentHolders(other, there)...)
		case volume.Apart:
		}
	}
	return holders
}

func (s scrub) sharesNode(other *corev1.PersistentVolume) bool {
	return len(nodesWith(other, s.nodes)) > 0 ||
		len(s.nodes) == 0 && other.Spec.NodeAffinity.String() == s.pv.Spec.NodeAffinity.String()
}

// parentHolders returns the holders that come from the PV of a parent directory: that PV itself, and the pods that
// reach the scrubbed directory through a subPath of that PV.
func (s scrub) parentHolders(parent *corev1.PersistentVolume, there volume.Place) (holders Holders) {
	// The scrub of a recycled parent waits for this PV. An unused parent must not block this PV too, or they would
	// deadlock.
	hasData := !volume.BeingRecycled(parent) || len(s.usersOf(parent)) > 0
	if hasData && !volume.ReadOnly(parent) && s.blockedByParent(there) {
		holders = Holders{{
			Ref: RefOf(parent),
			Why: fmt.Sprintf("volume %q is the parent directory %q, and may have data in it", parent.Name, there.Dir),
			Fix: s.adviseOnParent(fmt.Sprintf("Set volume %q to Retain and delete it", parent.Name)),
		}}
	}
	ref := parent.Spec.ClaimRef
	if ref == nil {
		return holders
	}
	for _, pod := range s.PodsNaming(ref.Namespace, ref.Name) {
		for _, d := range directoriesOf(pod) {
			if inner, found := s.findSubPath(there, d.Mounts); found && d.Claim == ref.Name && mayMount(pod) {
				holders = append(holders, s.mountHolder(pod, inner))
			}
		}
	}
	return holders
}

// podHolders returns the pods that mount an overlapping directory without a claim.
func (s scrub) podHolders() (holders Holders) {
	var pods []*corev1.Pod
	if s.place.Server != "" {
		pods = s.Pods.by(byPlace, keyShares)
	}
	for _, node := range s.nodes {
		pods = append(pods, s.Pods.by(byPlace, keyNodes+node.Name)...)
	}
	for _, pod := range pods {
		if holder, holds := s.inlineHolder(pod); holds && mayMount(pod) {
			holders = append(holders, holder)
		}
	}
	return holders
}

func (s scrub) inlineHolder(pod *corev1.Pod) (holder Holder, holds bool) {
	for _, d := range directoriesOf(pod) {
		position := s.locate(d.Place)
		if position == volume.Apart {
			continue
		}
		if position != volume.Above {
			return s.mountHolder(pod, d.Place), true
		}
		if inner, found := s.findSubPath(d.Place, d.Mounts); found {
			return s.mountHolder(pod, inner), true
		}
		for _, m := range d.Mounts {
			if parent := m.below(d.Place); !m.ReadOnly && s.locate(parent) == volume.Above && s.blockedByParent(parent) {
				holder, holds = Holder{
					Ref: RefOf(pod),
					Why: fmt.Sprintf("pod %q mounts the parent directory %q, and may have data in it", keyOf(pod), parent.Dir),
					Fix: s.adviseOnParent(fmt.Sprintf("Stop pod %q", keyOf(pod))),
				}, true
			}
		}
	}
	return holder, holds
}

// findSubPath returns the first mount of a parent directory whose subPath is at or inside the scrubbed directory.
func (s scrub) findSubPath(parent volume.Place, mounts []mount) (volume.Place, bool) {
	for _, m := range mounts {
		if position := s.locate(m.below(parent)); position == volume.Same || position == volume.Inside {
			return m.below(parent), true
		}
	}
	return volume.Place{}, false
}

func (m mount) below(parent volume.Place) volume.Place {
	parent.Dir = path.Join(parent.Dir, m.SubPath)
	return parent
}

func (s scrub) mountHolder(pod *corev1.Pod, there volume.Place) Holder {
	return s.withServerAdvice(Holder{
		Ref: RefOf(pod),
		Why: fmt.Sprintf("pod %q on node %q mounts %.200q, which would be erased", keyOf(pod), pod.Spec.NodeName, there.Dir),
		Fix: fmt.Sprintf("Stop pod %q, or do not recycle this volume", keyOf(pod)),
	}, there)
}

// withServerAdvice adds to a holder that Moorage cannot tell whether the other directory is on the same server. It adds
// nothing if both directories have the same export.
func (s scrub) withServerAdvice(holder Holder, there volume.Place) Holder {
	if there.Export() == s.place.Export() {
		return holder
	}
	holder.Why += fmt.Sprintf(". Moorage cannot tell whether %q and %q serve the same files. "+
		"If they do, the scrub would erase those files", there.Export(), s.place.Export())
	if holder.Fix != "" {
		holder.Fix += ". "
	}
	servers := strings.Join(append(slices.Clone(s.differentServers), there.Export()), ",")
	holder.Fix += fmt.Sprintf("If you are sure that the two serve different files, run: "+
		"kubectl annotate pv %s --overwrite %s=%s", s.pv.Name, volume.AnnDifferentServers, terminal.ShellWord(servers))
	return holder
}

func (s scrub) adviseOnParent(otherwise string) string {
	return fmt.Sprintf("%s. To erase %q anyway, and to ignore mounts of its parent directories in all later scrubs, "+
		"run: kubectl annotate pv %s --overwrite %s=true",
		otherwise, s.place.Dir, s.pv.Name, volume.AnnIgnoreParentMounts)
}
