package facts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// mostSingly is the number of pods up to which reading each one's objects is quicker than listing all.
const mostSingly = 10

// ReasonAttachLimit is the status.reason of a pod that its kubelet has rejected, because the node can attach no more
// disks.
const ReasonAttachLimit = "VolumeAttachmentLimitExceeded"

// loader reads each thing once, and nothing after its first error.
type loader struct {
	Extent
	ctx  context.Context
	api  *cache.API
	live cache.Live
	err  error
}

// Load reads what it takes to explain some objects, or with none a whole namespace, which is "" for all. Own is
// Moorage's. What the user may not read beyond the namespace's pods and claims is noted, and done without.
func Load(ctx context.Context, api *cache.API, own, namespace string, subjects ...diagnosis.Object) (*Facts, error) {
	l := &loader{Extent: Extent{Own: own}, ctx: ctx, api: api, live: cache.Live{}}
	l.SettingsUnread = !l.read("Moorage's settings",
		api.Read(ctx, l.live, cache.Ref{Kind: cache.ConfigMap, Namespace: own}))
	l.shared(cache.Ref{Kind: cache.Class}, cache.Ref{Kind: cache.Driver})
	switch {
	case len(subjects) == 1 && subjects[0].Kind == diagnosis.Namespace:
		l.namespace(subjects[0].Name)
	case slices.ContainsFunc(subjects, func(o diagnosis.Object) bool { return !o.Kind.Namespaced() }):
		l.allOr(namespace)
	case len(subjects) > 0 && len(subjects) <= mostSingly &&
		!slices.ContainsFunc(subjects, func(o diagnosis.Object) bool { return o.Kind != diagnosis.Pod }):
		for _, pod := range subjects {
			l.aroundPod(pod.Namespace, pod.Name)
		}
	default:
		l.namespace(namespace)
	}
	l.deletedClaims(namespace)
	if apierrors.IsForbidden(l.err) {
		return nil, fmt.Errorf("%w\nThis needs the permission to list pods and persistentvolumeclaims. "+
			"The ClusterRole view grants it", l.err)
	}
	f := Over(ctx, api, l.Extent)
	f.Details = NewDetails(ctx, api.Client)
	return f, l.err
}

// deletedClaims reads the holding claims of a namespace, and their PVs. A user who may not has their events.
func (l *loader) deletedClaims(namespace string) {
	var held corev1.PersistentVolumeClaimList
	if l.err != nil || l.Limited || l.Sees(l.Own) ||
		l.api.Client.List(l.ctx, &held, client.InNamespace(l.Own),
			client.MatchingLabels{volume.LabelDeletedFrom: namespace}) != nil {
		return
	}
	l.SeesDeleted = true
	for i := range held.Items {
		l.api.Put(&held.Items[i])
		l.shared(cache.Ref{Kind: cache.Volume, Name: held.Items[i].Spec.VolumeName})
	}
}

func (l *loader) try(ref cache.Ref) error {
	if _, read := l.live[ref]; read || l.err != nil || l.live.Listed(ref.Kind, ref.Namespace) ||
		l.live.Listed(ref.Kind, "") {
		return l.err
	}
	err := l.api.Read(l.ctx, l.live, ref)
	if apierrors.IsForbidden(err) && ref.Name != "" { // The right to list does not include get.
		return l.try(cache.Ref{Kind: ref.Kind, Namespace: ref.Namespace})
	}
	return err
}

func (l *loader) must(refs ...cache.Ref) {
	for _, ref := range refs {
		l.err = cmp.Or(l.err, l.try(ref))
	}
}

// shared reads objects that are in no namespace.
func (l *loader) shared(refs ...cache.Ref) {
	for _, ref := range refs {
		if l.Limited || l.err != nil {
			return
		}
		if err := l.try(ref); apierrors.IsForbidden(err) {
			l.Limited = true
			l.Notes = append(l.Notes,
				"volumes, nodes and attachments could not be read. This answer uses only the namespace's own objects and "+
					"events, and can miss a problem with a disk or a node, such as a full disk. "+
					"To see everything, ask an administrator to add you to the value viewers of Moorage's Helm chart")
		} else {
			l.err = cmp.Or(l.err, err)
		}
	}
}

func (l *loader) sharedKinds() {
	l.shared(cache.Ref{Kind: cache.Volume}, cache.Ref{Kind: cache.Attachment}, cache.Ref{Kind: cache.Node},
		cache.Ref{Kind: cache.CSINode})
}

func (l *loader) allOr(fallback string) {
	if apierrors.IsForbidden(cmp.Or(l.try(cache.Ref{Kind: cache.Claim}), l.try(cache.Ref{Kind: cache.Pod}))) &&
		fallback != "" {
		l.Notes = append(l.Notes,
			fmt.Sprintf("only the pods and claims of namespace %q could be read, "+
				"so this answer can miss a cause in another namespace", fallback))
		l.namespace(fallback)
	} else {
		l.namespace("")
	}
	if l.Limited && l.err == nil {
		l.err = errors.New("this needs the permission to list persistentvolumes, nodes and the kinds of storage.k8s.io. " +
			"Ask an administrator to add you to the value viewers of Moorage's Helm chart")
	}
}

func (l *loader) namespace(name string) {
	l.must(cache.Ref{Kind: cache.Pod, Namespace: name}, cache.Ref{Kind: cache.Claim, Namespace: name})
	l.sharedKinds()
	if name == "" {
		return
	}
	l.Only = append(l.Only, name)
	for _, pod := range l.api.PodsIn(name) {
		l.rivals(pod)
	}
	l.neighbours(name)
}

// neighbours reads the other namespaces that bear on this one's volumes: where they are scrubbed, or named a second
// time.
func (l *loader) neighbours(namespace string) {
	others := map[string]bool{}
	for _, pv := range l.api.Volumes.List() {
		if ref := pv.Spec.ClaimRef; ref != nil && volume.ScrubInProgress(pv) {
			others[ref.Namespace] = true
		} else if ref != nil && ref.Namespace == namespace {
			for _, twin := range l.api.VolumesOf(volume.DiskOf(pv)) {
				others[ptr.Deref(twin.Spec.ClaimRef, *ref).Namespace] = true
			}
		}
	}
	for other := range others {
		if other != namespace && other != "" &&
			l.read("namespace "+other, cmp.Or(l.try(cache.Ref{Kind: cache.Claim, Namespace: other}),
				l.try(cache.Ref{Kind: cache.Pod, Namespace: other}))) {
			l.Only = append(l.Only, other)
		}
	}
}

// aroundPod reads a pod's own chain, and goes further only where that is broken.
func (l *loader) aroundPod(namespace, name string) {
	l.Only = append(l.Only, namespace)
	l.must(cache.Ref{Kind: cache.Pod, Namespace: namespace, Name: name})
	pod := l.api.Pods.Get(namespace, name)
	if pod == nil {
		return
	}
	l.claimsOf(pod)
	uses := l.api.Uses(pod)
	switch {
	case slices.ContainsFunc(uses, dependsOnOtherPods):
		l.namespace(namespace)
	case slices.ContainsFunc(uses, func(use cache.Use) bool { return use.Volume == nil }) && !l.Limited:
		l.must(cache.Ref{Kind: cache.Claim, Namespace: namespace})
		l.sharedKinds()
		l.neighbours(namespace)
	case pod.Spec.NodeName == "" && len(uses) > 0:
		l.sharedKinds()
	}
	l.node(pod.Spec.NodeName)
	for _, use := range uses {
		if !use.Disk.IsZero() && pod.Spec.NodeName != "" {
			l.shared(cache.Ref{Kind: cache.Attachment, Name: use.Disk.AttachmentName(pod.Spec.NodeName)})
		}
	}
	l.rivals(pod)
}

// dependsOnOtherPods reports whether any pod of the namespace may be part of the answer: one that keeps a deleted
// claim, that has a ReadWriteOncePod claim, or that has replaced a pod which its kubelet rejected.
func dependsOnOtherPods(use cache.Use) bool {
	return use.Claim != nil && (use.Claim.DeletionTimestamp != nil || use.Pod.Status.Reason == ReasonAttachLimit ||
		use.Pod.Spec.NodeName == "" && slices.Contains(use.Claim.Spec.AccessModes, corev1.ReadWriteOncePod))
}

func (l *loader) node(name string) {
	if name != "" {
		l.shared(cache.Ref{Kind: cache.Node, Name: name}, cache.Ref{Kind: cache.CSINode, Name: name})
	}
}

func (l *loader) claimsOf(pod *corev1.Pod) {
	for _, name := range volume.ClaimNames(pod) {
		l.must(cache.Ref{Kind: cache.Claim, Namespace: pod.Namespace, Name: name})
		if claim := l.api.Claims.Get(pod.Namespace, name); claim != nil && claim.Spec.VolumeName != "" {
			l.shared(cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName})
		}
	}
}

// rivals reads, for a pod that still waits for a disk, the other nodes that have that disk and their pods.
func (l *loader) rivals(pod *corev1.Pod) {
	for _, use := range l.api.Uses(pod) {
		waits := pod.Status.Phase == corev1.PodPending && !use.Disk.IsZero() && l.api.NeedsAttach(use.Disk.Driver)
		if !waits || l.api.Attachments.Get("", use.Disk.AttachmentName(pod.Spec.NodeName)) != nil {
			continue
		}
		l.shared(cache.Ref{Kind: cache.Attachment})
		for _, va := range l.api.Attachments.List() {
			if name := ptr.Deref(va.Spec.Source.PersistentVolumeName, ""); name == use.Volume.Name ||
				va.Spec.Attacher == string(use.Disk.Driver) && l.api.Volumes.Get("", name) == nil &&
					va.Name == use.Disk.AttachmentName(va.Spec.NodeName) {
				l.holder(va, pod.Namespace)
			}
		}
	}
}

func (l *loader) holder(va *storagev1.VolumeAttachment, namespace string) {
	l.node(va.Spec.NodeName)
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		l.shared(cache.Ref{Kind: cache.Volume, Name: *name})
		if pv := l.api.Volumes.Get("", *name); pv != nil && pv.Spec.ClaimRef != nil {
			namespace = pv.Spec.ClaimRef.Namespace
			l.read("a claim of the same disk",
				l.try(cache.Ref{Kind: cache.Claim, Namespace: namespace, Name: pv.Spec.ClaimRef.Name}))
		}
	}
	var pods corev1.PodList
	if l.live.Listed(cache.Pod, namespace) ||
		!l.read("the pods of a node", l.api.Client.List(l.ctx, &pods, client.InNamespace(namespace),
			client.MatchingFields{"spec.nodeName": va.Spec.NodeName})) {
		return
	}
	for i := range pods.Items {
		l.api.Put(&pods.Items[i])
	}
}
