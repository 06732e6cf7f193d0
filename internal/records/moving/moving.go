// Package moving is the stored form of a move or an undelete. The command stores a record on every PV that it changes,
// so that running an interrupted command again resumes the operation.
package moving

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

const (
	// Finalizer is the finalizer that keeps a deleted claim until a move or an undelete has made the claim's volume safe.
	Finalizer = volume.Prefix + "moving"
	// AnnMove is on a PV, and holds the record of the move that is in progress.
	AnnMove = volume.Prefix + "move"
	// AnnMovedFrom is on a PV that a move took from its claim, and holds the data needed to undo that move.
	AnnMovedFrom = volume.Prefix + "moved-from"
	// AnnReservedIn is on a PV that a move has reserved for a claim's name, and holds the UID of that claim's namespace.
	// It holds "none" if that namespace was deleted while the claim was bound to the PV.
	AnnReservedIn = volume.Prefix + "reserved-in"
	// AnnLastClaim is on a PV with the policy Retain, and holds the data needed to recreate its claim after a deletion.
	AnnLastClaim = volume.Prefix + "last-claim"
	// Label is on the temporary claims, snapshots and StorageClass of a move, and holds the move's ID.
	Label = volume.Prefix + "move-id"

	version = 1
)

// Kind is the command that began a move.
type Kind string

// The kinds.
const (
	Move     Kind = "move"
	Undelete Kind = "undelete"
	Undo     Kind = "undo"
)

// Owner is a saved claim, with the reclaim settings that its PV had while the two were bound.
type Owner struct {
	Claim savedclaim.Claim `json:"claim"`
	// UID is the UID of the claim that was saved. A claim that is recreated from Claim gets a new UID.
	UID    types.UID                            `json:"uid,omitempty"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	// Reclaim is the value of volume.AnnReclaim.
	Reclaim string `json:"reclaim,omitempty"`
	// BoundByController says that a binder chose the PV. A recycled PV is offered to other claims only if it did.
	BoundByController bool `json:"boundByController,omitempty"`
	// Controllers are the claim's owner references. They are saved only while the claim exists.
	Controllers []metav1.OwnerReference `json:"controllers,omitempty"`
}

// OwnerOf returns the Owner for a claim and its PV.
func OwnerOf(claim savedclaim.Claim, uid types.UID, pv *corev1.PersistentVolume) Owner {
	return Owner{
		Claim: claim, UID: uid, Policy: pv.Spec.PersistentVolumeReclaimPolicy, Reclaim: pv.Annotations[volume.AnnReclaim],
		BoundByController: metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnBoundByController),
	}
}

// ClaimID identifies one claim. The UID distinguishes it from a later claim of the same name.
type ClaimID struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// IDOf identifies a claim.
func IDOf(claim *corev1.PersistentVolumeClaim) ClaimID {
	return ClaimID{claim.Namespace, claim.Name, claim.UID}
}

// Key returns the claim's namespace and name.
func (c ClaimID) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// Role is what an operation does with a PV.
type Role string

// The roles.
const (
	// Gives means that the PV, or a new PV with its data, goes to the claim To.
	Gives Role = ""
	// Displaced means that the PV loses the claim From, and is kept.
	Displaced Role = "displaced"
	// StaysDeleted means that an undelete was abandoned, so the PV is kept for its deleted claim again.
	StaysDeleted Role = "stays-deleted"
)

// Run identifies one process that works on an operation. When two runs meet, the later one takes the operation over.
type Run struct {
	Number int    `json:"number"`
	ID     string `json:"id"`
}

// After reports whether r takes precedence over other.
func (r Run) After(other Run) bool {
	return cmp.Or(cmp.Compare(r.Number, other.Number), cmp.Compare(r.ID, other.ID)) > 0
}

// Goal is where a move takes its claims. What it leaves out stays as it is.
type Goal struct {
	Zone          cloud.Zone `json:"zone,omitempty"`
	FromZone      cloud.Zone `json:"fromZone,omitempty"`
	Class         string     `json:"class,omitempty"`
	SnapshotClass string     `json:"snapshotClass,omitempty"`
	CSI           bool       `json:"csi,omitempty"`
}

// Record is one PV's part in an operation that is under way.
type Record struct {
	Version int  `json:"version"`
	Kind    Kind `json:"kind"`
	// ID is unique to this PV's part. It is in the names of the temporary objects.
	ID    string      `json:"id"`
	Began metav1.Time `json:"began"`
	// Operation is shared by all PVs of one command, and Group by those whose claims must change together.
	Operation string `json:"operation,omitempty"`
	Group     string `json:"group,omitempty"`
	Run       Run    `json:"run,omitzero"`
	// Changes is how many claims get another volume in this Group. An undo must take back all of them, or none.
	Changes int `json:"changes,omitempty"`
	// Objects are the arguments that selected the claims, as in "sts/db -n shop". It is "" for a list of claims.
	Objects string `json:"objects,omitempty"`
	Goal    Goal   `json:"goal,omitzero"`

	Role Role `json:"role,omitempty"`
	// Undoes is the kind of the finished operation that an undo takes back.
	Undoes Kind `json:"undoes,omitempty"`
	// WasDisplaced says that an undo gives back a PV which the operation had displaced.
	WasDisplaced bool `json:"wasDisplaced,omitempty"`
	// From is the claim that had the PV at the start. To is the claim that gets the PV or its copy.
	From Owner `json:"from"`
	To   Owner `json:"to,omitzero"`
	// Deleted is the deleted claim, for the role StaysDeleted. From then has the name that it was to be restored under.
	Deleted *Owner `json:"deleted,omitempty"`
	// Leaving lists the claims that must be deleted first. Their volumes are kept.
	Leaving []ClaimID `json:"leaving,omitempty"`
	// Holding is the holding claim that had the PV, for an undelete.
	Holding *ClaimID `json:"holding,omitempty"`
	Copy    *Copy    `json:"copy,omitempty"`
	// Converted is the name of the CSI PV that replaces this in-tree PV, on the same disk.
	Converted string `json:"converted,omitempty"`
	// Pods is how many pods of the claim To must be Ready at the end.
	Pods int `json:"pods,omitempty"`
}

// Copy describes how the new disk is created.
type Copy struct {
	Class         string `json:"class"`
	SnapshotClass string `json:"snapshotClass"`
	// Zone is "" if the copy may be in any zone.
	Zone cloud.Zone          `json:"zone,omitempty"`
	Size corev1.ResourceList `json:"size"`
	// SourceNamespace is the namespace of the first snapshot.
	SourceNamespace string `json:"sourceNamespace"`
	// Volume is the new PV, once it has been checked.
	Volume string `json:"volume,omitempty"`
	// Used says that a user's claim has been bound to the new PV, so the PV may hold data that the original lacks.
	Used bool `json:"used,omitempty"`
}

// Of returns the operation that is under way on a PV, or nil.
func Of(pv *corev1.PersistentVolume) (*Record, error) {
	record, err := decodeAnnotation[Record](pv, AnnMove)
	if record != nil && record.Operation == "" {
		// Release 38b33f7 moved one claim at a time, and its record is a whole operation.
		record.Operation, record.Group = record.ID, record.ID
	}
	return record, err
}

func decodeAnnotation[T any](pv *corev1.PersistentVolume, key string) (*T, error) {
	text, found := pv.Annotations[key]
	if !found {
		return nil, nil
	}
	value, format := new(T), records.Format[T]{Version: version}
	if err := format.Decode(fmt.Sprintf("annotation %s of volume %q", key, pv.Name), text, value); err != nil {
		return nil, err
	}
	return value, nil
}

// Write puts the record on a PV.
func (r Record) Write(pv *corev1.PersistentVolume) {
	r.Version = version
	text, _ := json.Marshal(r) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnMove, string(text))
}

// Command returns the command that resumes the operation.
func (r Record) Command() string {
	switch r.Kind {
	case Undelete:
		return fmt.Sprintf("moorage undelete %s --evict", r.arguments())
	case Undo:
		return r.UndoCommand()
	default:
		return fmt.Sprintf("moorage move %s --evict", r.arguments())
	}
}

// UndoCommand returns the command that takes the operation back.
func (r Record) UndoCommand() string {
	if r.Kind == Undelete {
		return fmt.Sprintf("moorage undelete %s --undo --evict", r.arguments())
	}
	if strings.HasPrefix(r.Objects, "--all") { // Only undelete has that flag.
		return fmt.Sprintf("moorage undelete %s --undo --evict", r.Objects)
	}
	return fmt.Sprintf("moorage move %s --undo --evict", r.arguments())
}

// AbandonAdvice says how to end a move that cannot be carried on.
func (r Record) AbandonAdvice() string {
	return fmt.Sprintf("To give the unfinished claims their old volumes back, and leave the finished ones moved, run: "+
		"moorage move %s --abandon --evict", r.arguments())
}

// arguments need no shell quoting, as they are Kubernetes names or were quoted when they were stored.
func (r Record) arguments() string {
	return cmp.Or(r.Objects, fmt.Sprintf("pvc/%s -n %s", r.From.Claim.Name, r.From.Claim.Namespace))
}

// Claims returns the names of the claims that the operation takes this PV from, or gives it to.
func (r Record) Claims() []types.NamespacedName {
	names := []types.NamespacedName{r.From.Claim.Key()}
	add := func(name types.NamespacedName) {
		if name.Name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	add(r.To.Claim.Key())
	if r.Deleted != nil {
		add(r.Deleted.Claim.Key())
	}
	for _, id := range r.Leaving {
		add(id.Key())
	}
	return names
}

// Concerns reports whether a claim's name is among the record's Claims.
func (r Record) Concerns(claim types.NamespacedName) bool { return slices.Contains(r.Claims(), claim) }

// Redact removes the saved claims' annotations from a PV's records, for a bug report.
func Redact(pv *corev1.PersistentVolume) {
	record, _ := Of(pv)
	left, _ := LeftOn(pv)
	last, _ := decodeAnnotation[LastClaim](pv, AnnLastClaim)
	delete(pv.Annotations, AnnLastClaim)
	if last != nil {
		last.Owner.Claim.Annotations = nil
		last.Write(pv)
	}
	delete(pv.Annotations, AnnMove)
	delete(pv.Annotations, AnnMovedFrom)
	if record != nil {
		record.From.Claim.Annotations, record.To.Claim.Annotations = nil, nil
		if record.Deleted != nil {
			record.Deleted.Claim.Annotations = nil
		}
		record.Write(pv)
	}
	if left != nil {
		left.Owner.Claim.Annotations = nil
		left.Write(pv)
	}
}

// NoClaim is a UID that no claim has. A PV becomes Released when its claimRef is given this UID.
const NoClaim types.UID = "none"

// NoNamespace is the value of AnnReservedIn once the namespace has been deleted.
const NoNamespace = "none"

// Holds reports whether a claim is deleted, and has the finalizer with which an operation holds its name.
func Holds(claim *corev1.PersistentVolumeClaim) bool {
	return claim.DeletionTimestamp != nil && slices.Contains(claim.Finalizers, Finalizer)
}

// Reserves reports whether an operation has reserved a PV for a claim's name, and no claim has taken the PV yet.
func Reserves(pv *corev1.PersistentVolume) bool {
	return pv.Annotations[AnnReservedIn] != "" && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == ""
}

const temporaryPrefix = "moorage-move-"

// TemporaryName returns the name of one of a move's temporary objects. role is one word.
func TemporaryName(id, role string) string { return temporaryPrefix + id + "-" + role }

// IDInTemporaryName returns the ID of the move that a name from TemporaryName belongs to.
func IDInTemporaryName(name string) (id string, isTemporary bool) {
	rest, isTemporary := strings.CutPrefix(name, temporaryPrefix)
	return rest[:max(strings.LastIndexByte(rest, '-'), 0)], isTemporary
}
