package placement_test

import (
	"slices"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"moorage.dev/moorage/test/framework/cluster"
)

// controlPlane is an API server with no controllers, so a generated cluster stays as it was created.
type controlPlane struct {
	t       *testing.T
	cluster *cluster.Cluster
	client  client.Client
}

func startControlPlane(t *testing.T) *controlPlane {
	log.SetLogger(logr.Discard())
	cluster.WaitForSlot(t)
	p := &controlPlane{t: t}
	var err error
	p.cluster, err = cluster.Start(t.Context(), cluster.Options{
		Controllers: cluster.Controllers{Only: true},
		// Without these plugins, a pod can state its own priority and overhead, and a claim goes when it is deleted.
		APIServerArgs: []string{
			"--disable-admission-plugins=Priority,RuntimeClass,ServiceAccount,StorageObjectInUseProtection",
		},
	})
	p.must(err)
	t.Cleanup(p.cluster.Stop)
	p.cluster.StopControllers()
	config := rest.CopyConfig(p.cluster.Config)
	config.WarningHandler = rest.NoWarnings{}
	p.client, err = client.New(config, client.Options{})
	p.must(err)
	for _, namespace := range namespaces {
		p.must(p.client.Create(t.Context(), namespace.DeepCopy()))
	}
	return p
}

func (p *controlPlane) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// create stores a world, and returns it as the API server has it.
func (p *controlPlane) create(w *world) *world {
	stored := &world{nodes: createAll(p, w.nodes), claims: createAll(p, w.claims)}
	volumes := slices.Clone(w.volumes)
	for i, pv := range volumes {
		if ref := pv.Spec.ClaimRef; ref != nil {
			volumes[i] = pv.DeepCopy()
			volumes[i].Spec.ClaimRef.UID = stored.claim(ref.Namespace, ref.Name).UID
		}
	}
	stored.volumes, stored.others = createAll(p, volumes), createAll(p, w.others)
	stored.residents, stored.probes = createAll(p, w.residents), createAll(p, w.probes)
	return stored
}

// createAll creates objects with their phase, and deletes those that are marked as terminating.
func createAll[T client.Object](p *controlPlane, objects []T) []T {
	var all []T
	for _, wanted := range objects {
		ctx, obj := p.t.Context(), wanted.DeepCopyObject().(T)
		obj.SetUID("")
		obj.SetDeletionTimestamp(nil)
		p.must(p.client.Create(ctx, obj))
		if copyStatus(wanted, obj) {
			p.must(p.client.Status().Update(ctx, obj))
		}
		if wanted.GetDeletionTimestamp() != nil {
			p.must(p.client.Delete(ctx, obj))
			p.must(p.client.Get(ctx, client.ObjectKeyFromObject(obj), obj))
		}
		obj.SetManagedFields(nil)
		all = append(all, obj)
	}
	return all
}

// copyStatus copies the status that the API server drops from a new object, and reports whether there is any.
func copyStatus(from, to client.Object) bool {
	switch from := from.(type) {
	case *corev1.Pod:
		if from.Status.Phase == "" {
			return false
		}
		to.(*corev1.Pod).Status.Phase = from.Status.Phase
	case *corev1.PersistentVolumeClaim:
		to.(*corev1.PersistentVolumeClaim).Status.Phase = from.Status.Phase
		return from.Status.Phase != corev1.ClaimPending
	case *corev1.PersistentVolume:
		to.(*corev1.PersistentVolume).Status.Phase = from.Status.Phase
	case *storagev1.VolumeAttachment:
		to.(*storagev1.VolumeAttachment).Status = from.Status
	default:
		return false
	}
	return true
}

// clear deletes a stored world.
func (p *controlPlane) clear(w *world) {
	ctx := p.t.Context()
	for _, obj := range w.objects() {
		p.must(p.client.Delete(ctx, obj, client.GracePeriodSeconds(0)))
		if len(obj.GetFinalizers()) > 0 {
			p.must(p.client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
		}
	}
}
