package diagnosis

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Kind is a kind of link, by the name that kubectl takes.
type Kind string

// The links of a chain.
const (
	StatefulSet Kind = "statefulset"
	Deployment  Kind = "deployment"
	Job         Kind = "job"
	Pod         Kind = "pod"
	Claim       Kind = "pvc"
	Snapshot    Kind = "volumesnapshot"
	Volume      Kind = "pv"
	Attachment  Kind = "volumeattachment"
	Node        Kind = "node"
	// Disk is named by its ID in the cloud.
	Disk Kind = "disk"
	// Lease is that of a duty which nobody has.
	Lease Kind = "lease"
	// ConfigMap is that of a pause which was forgotten.
	ConfigMap Kind = "configmap"
)

// Object names a link. An attachment that does not exist yet has the name that it will get.
type Object struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string { return string(o.Kind) + "/" + o.Name }

// Key is for looking the object up.
func (o Object) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

// InFull adds the namespace, as a command takes it.
func (o Object) InFull() string {
	if o.Namespace == "" {
		return o.String()
	}
	return o.String() + " -n " + o.Namespace
}

// Namespaced reports whether objects of this kind lie in a namespace.
func (k Kind) Namespaced() bool {
	return slices.Contains([]Kind{StatefulSet, Deployment, Job, Pod, Claim, Snapshot, Lease, ConfigMap}, k)
}

var spellings = map[Kind][]string{
	StatefulSet: {"sts"}, Deployment: {"deploy"}, Job: nil, Pod: {"po"}, Claim: {"persistentvolumeclaim"},
	Snapshot: {"vs", "snapshot"}, Volume: {"persistentvolume"}, Node: {"no"}, Disk: nil,
}

// Subjects are the kinds that can be explained, sorted.
func Subjects() []Kind { return slices.Sorted(maps.Keys(spellings)) }

// ParseKind takes any of kubectl's spellings, such as deploy or deployments.apps.
func ParseKind(text string) (Kind, bool) {
	word, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ".")
	for kind, others := range spellings {
		if slices.ContainsFunc(append([]string{string(kind)}, others...), func(known string) bool { return word == known || word == known+"s" }) {
			return kind, true
		}
	}
	return "", false
}

// ParseObjects reads KIND NAME... or KIND/NAME..., as kubectl does.
func ParseObjects(args ...string) (objects []Object, err error) {
	var prefix []string
	if len(args) > 1 {
		if _, isKind := ParseKind(args[0]); isKind && !strings.Contains(args[0], "/") {
			prefix, args = []string{args[0]}, args[1:]
		}
	}
	for _, arg := range args {
		object, err := ParseObject(append(prefix, arg)...)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// ParseObject reads KIND/NAME or KIND NAME. The ID of an EBS volume needs no kind, and may be an ARN.
func ParseObject(args ...string) (Object, error) {
	text := strings.TrimSpace(strings.Join(args, "/"))
	word, name, _ := strings.Cut(text, "/")
	name = strings.TrimSpace(name)
	kind, known := ParseKind(word)
	switch id := strings.ToLower(path.Base(text)); {
	case (kind == Disk || !known) && strings.HasPrefix(id, "vol-"):
		return Object{Kind: Disk, Name: id}, nil
	case !known:
		return Object{}, fmt.Errorf("cannot explain %.100q: write pod/NAME, or the same for pvc, pv, node, statefulset, deployment, job, volumesnapshot or disk", text)
	case kind == Disk && name != "":
		return Object{Kind: Disk, Name: name}, nil
	case len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0:
		return Object{}, fmt.Errorf("%.100q is not the name of a %s: write %[2]s/NAME, and give a namespace with -n", name, kind)
	default:
		return Object{Kind: kind, Name: strings.ToLower(name)}, nil
	}
}
