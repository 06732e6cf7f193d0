package rule_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/webhook/internal/rule"
)

type (
	objects = []cache.Object
	pvc     = corev1.PersistentVolumeClaim
	pv      = corev1.PersistentVolume
)

const (
	ebs        = string(cloud.EBS)
	provisions = "--cloud=aws --duties=provision"
)

// rules has the nodes a1 and a2 in zone a, and b1 in zone b.
func rules(t *testing.T, flags string, have objects) rule.Rules {
	t.Helper()
	settings, set := &config.Run{}, pflag.NewFlagSet("run", pflag.ContinueOnError)
	settings.AddFlags(set)
	if err := set.Parse(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	cluster := cache.New(slices.Concat(objects{node("a1", "a"), node("a2", "a"), node("b1", "b")}, have)...)
	return rule.Rules{Cluster: cluster, Settings: settings, Scheduler: func() string { return settings.Webhook.Scheduler }}
}

// verdictCase gives a part of the one refusal and of the one warning, or "" where there must be none.
type verdictCase struct {
	name, flags      string
	have             objects
	object           cache.Object
	refusal, warning string
	proof            []cache.Ref
}

func runVerdicts(t *testing.T, cases []verdictCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			verdict := rules(t, c.flags, c.have).Validate(c.object)
			check := func(what string, got []string, want string) {
				if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], want)) {
					t.Errorf("the %s are %q, want %q", what, got, want)
				}
			}
			check("refusals", verdict.Refusals, c.refusal)
			check("warnings", verdict.Warnings, c.warning)
			for _, ref := range c.proof {
				if !slices.Contains(verdict.Proof, ref) {
					t.Errorf("the proof %v lacks %v", verdict.Proof, ref)
				}
			}
			if c.refusal+c.warning == "" && len(verdict.Proof) > 0 {
				t.Errorf("a sound object costs live reads of %v", verdict.Proof)
			}
		})
	}
}

func with[T any](object T, changes ...func(T)) T {
	for _, change := range changes {
		change(object)
	}
	return object
}

func node(name, zone string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone, corev1.LabelHostname: name},
		},
	}
}

// class is a delayed class. Its parameters come as keys and values in turn.
func class(name, provisioner string, parameters ...string) *storagev1.StorageClass {
	sc := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, Parameters: map[string]string{},
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	for pair := range slices.Chunk(parameters, 2) {
		sc.Parameters[pair[0]] = pair[1]
	}
	return sc
}

func isDefault(sc *storagev1.StorageClass) {
	sc.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
}

func immediate(sc *storagev1.StorageClass) { sc.VolumeBindingMode = nil }

var oneGi = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}

func claim(name, class string) *pvc {
	return &pvc{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: oneGi},
		},
	}
}

func many(c *pvc) { c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany} }

func share(name, class string) *pv {
	return &pv{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, Capacity: oneGi, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteMany},
		PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Path: "/" + name}},
	}}
}

// disk is the EBS volume vol-NAME.
func disk(name, zone string) *pv {
	return with(share(name, ""), func(v *pv) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: ebs, VolumeHandle: "vol-" + name},
		}
		v.Spec.AccessModes = v.Spec.AccessModes[:1]
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: selector(corev1.LabelTopologyZone, zone)}
	})
}

// bound returns a volume and a claim of the same name that has it.
func bound(v *pv, changes ...func(*pvc)) objects {
	c := with(claim(v.Name, ""), changes...)
	c.Spec.VolumeName, v.Spec.ClaimRef = v.Name, &corev1.ObjectReference{Namespace: c.Namespace, Name: c.Name, UID: c.UID}
	return objects{v, c}
}

func selector(key string, values ...string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}},
	}}}
}

func pod(claims ...string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"}}
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	return p
}

func podWith(source corev1.VolumeSource) *corev1.Pod {
	return with(pod(), func(p *corev1.Pod) { p.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}} })
}

func inlineEBS(id string) *corev1.Pod {
	return podWith(corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id}})
}

func ephemeral(c *pvc) *corev1.Pod {
	return podWith(corev1.VolumeSource{
		Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: c.Spec}},
	})
}

func on(node string) func(*corev1.Pod) { return func(p *corev1.Pod) { p.Spec.NodeName = node } }
