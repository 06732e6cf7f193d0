//go:build real

package stock_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/stock"
)

// outcome is all that one side did for an order, by the path of each field. Names that differ by chance are replaced.
type outcome struct {
	// refusal is "" for an order that was served.
	refusal string
	// warned says that the claim got a warning about its class.
	warned bool
	fields map[string]string
}

// side is a cluster in which either stock or Moorage provisions and attaches. kube-controller-manager binds in both.
type side struct {
	*bed.Bed
	ec2 *ec2.Cloud
	// stable has what stands for each ID of a source.
	stable []string
}

func startSide(t *testing.T, values string, moorage bool) *side {
	b := bed.Start(t, threeZones(bed.Options{
		Beside: true, Controllers: &cluster.Controllers{Binder: true, Unthrottled: true}, NoScheduler: true,
		Flags: []string{"--components=reconciler", cloudDuties},
	}))
	s, stack := &side{Bed: b, ec2: b.Cloud.(*ec2.Cloud)}, stock.Install(b, values)
	stack.StartSnapshots()
	if moorage {
		startMoorage(b, stack)
	} else {
		stack.Start(stock.Provisioner, "--kube-api-qps=500")
		stack.Start(stock.Attacher, "--kube-api-qps=500")
	}
	var claims []*corev1.PersistentVolumeClaim
	for name, o := range sources {
		classes, claim := o.objects(b, name)
		b.Create(append(classes, claim)...)
		claims = append(claims, claim)
	}
	var snapshots []*unstructured.Unstructured
	for _, claim := range claims {
		b.WaitBound(claim)
		snapshots = append(snapshots, stock.Snapshot(claim.Name, claim))
		b.Create(snapshots[len(snapshots)-1])
	}
	for i, claim := range claims {
		stock.WaitReady(b, snapshots[i])
		_, disk := onlyDisk(b, claim)
		s.stable = append(s.stable, disk.ID, "the disk of "+claim.Name, s.ec2.SnapshotsOf(disk.ID)[0],
			"the snapshot of "+claim.Name)
	}
	for _, node := range nodeIn {
		s.stable = append(s.stable, filepath.Base(b.Node(node).Spec.ProviderID), "the machine of "+node)
	}
	return s
}

// life is one order on its way.
type life struct {
	outcome
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	va    *storagev1.VolumeAttachment
	disk  fakecloud.Disk
}

// play takes orders from claim to attachment and back, all at once. The first has that number.
func (s *side) play(orders []order, first int) (outcomes []outcome) {
	var all []*life
	for i, o := range orders {
		classes, claim := o.objects(s.Bed, fmt.Sprintf([]string{"case-%d", "case%d", "data-case-%d"}[i%3], first+i))
		s.Create(classes...)
		all = append(all, &life{claim: claim})
	}
	for _, l := range all {
		s.Create(l.claim)
	}
	for _, l := range all {
		s.provision(l)
	}
	served := slices.DeleteFunc(slices.Clone(all), func(l *life) bool { return l.refusal != "" })
	for _, l := range served {
		s.WaitFor(l.va, "to be attached", func() bool { return l.va.Status.Attached })
		s.Get(l.pv)
		s.Delete(l.va.DeepCopy())
	}
	for _, l := range served {
		s.WaitGone(l.va)
	}
	for _, l := range all {
		s.Delete(l.claim)
	}
	for _, l := range served {
		if l.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			s.WaitGone(l.pv)
		}
	}
	changes := s.ec2.Changes()
	for _, l := range all {
		if l.refusal == "" {
			s.describe(l, changes)
		}
		outcomes = append(outcomes, l.outcome)
	}
	return outcomes
}

// passing matches the failures that the stock provisioner gets over by itself.
var passing = regexp.MustCompile(
	`has been modified|storageclass.storage.k8s.io ".*" not found|StorageClass ".*" of claim .* does not exist`)

func (s *side) provision(l *life) {
	s.WaitFor(l.claim, "to be bound or refused", func() bool {
		for _, warning := range s.Warnings(l.claim) {
			if strings.HasPrefix(warning, "ProvisioningFailed") && !passing.MatchString(warning) {
				l.refusal = warning
			}
		}
		return l.refusal != "" || l.claim.Status.Phase == corev1.ClaimBound
	})
	if l.refusal == "" {
		l.pv, l.disk = onlyDisk(s.Bed, l.claim)
		l.va = attachmentOf(l.pv, nodeIn[l.disk.Zone])
		s.Create(l.va)
	}
}

func (s *side) describe(l *life, changes []ec2.Parameters) {
	l.fields = map[string]string{}
	l.warned = slices.ContainsFunc(s.Warnings(l.claim),
		func(warning string) bool { return strings.HasPrefix(warning, "DoubtfulParameter") })
	var device string
	for _, request := range changes {
		if request["Tag:CSIVolumeName"] == l.pv.Name || request["VolumeId"] == l.disk.ID {
			device = cmp.Or(request["Device"], device)
			for name, value := range request {
				l.fields[request["Action"]+"."+name] = value
			}
		}
	}
	l.pv.Spec.ClaimRef.ResourceVersion = ""
	for kind, object := range map[string]client.Object{"pv": l.pv, "va": l.va} {
		slices.Sort(object.GetFinalizers())
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		s.Must(err)
		for _, byChance := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"} {
			unstructured.RemoveNestedField(content, "metadata", byChance)
		}
		unstructured.RemoveNestedField(content, "status", "lastPhaseTransitionTime")
		flatten(kind, content, l.fields)
	}
	stable := strings.NewReplacer(append([]string{
		string(l.claim.UID), "UID", l.disk.ID, "DISK", l.va.Name, "ATTACHMENT", device, "DEVICE",
		fmt.Sprintf("%x", sha256.Sum256([]byte(l.pv.Name))), "TOKEN",
	}, s.stable...)...)
	for path, value := range l.fields {
		l.fields[path] = stable.Replace(value)
	}
}

func flatten(path string, value any, fields map[string]string) {
	if object, is := value.(map[string]any); is {
		for name, value := range object {
			flatten(path+"."+name, value, fields)
		}
		return
	}
	fields[path] = fmt.Sprint(value)
}
