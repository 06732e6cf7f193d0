package facts

// Need is a kind of fact that may be unknown: the user may lack the permission, or a bundle may not have it. The pods
// and claims of the namespace in question are always known.
type Need string

// The kinds of fact that a check can declare.
const (
	// NeedStorage is PVs, nodes and the kinds of storage.k8s.io.
	NeedStorage         Need = "volumes and nodes"
	NeedEvents          Need = "events"
	NeedWorkloads       Need = "workloads"
	NeedSnapshots       Need = "VolumeSnapshots"
	NeedSnapshotClasses Need = "VolumeSnapshotClasses"
	NeedNamespace       Need = "the Namespace"
	// NeedDeletedClaims is the holding claims in Moorage's namespace.
	NeedDeletedClaims Need = "deleted claims"
)

// Has reports whether a kind of fact is known for an object of this namespace, which is "" for an object that has none.
// It reads the fact if nothing has asked for it yet.
func (f *Facts) Has(need Need, namespace string) bool {
	switch need {
	case NeedStorage:
		return !f.Limited
	case NeedEvents:
		return f.Events.Known(eventNamespace(namespace))
	case NeedWorkloads:
		return f.Workloads.Known(namespace)
	case NeedSnapshots:
		return f.Snapshots.Known(namespace)
	case NeedSnapshotClasses:
		return !f.Limited && f.SnapshotClasses.Known("")
	case NeedNamespace:
		return f.Namespaces.Known(namespace)
	case NeedDeletedClaims:
		return !f.Limited && (f.Sees(f.Own) || f.SeesDeleted)
	default:
		return false
	}
}
