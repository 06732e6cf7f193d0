package operation

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// changeableInPlace lists the parameters of an EBS class that a VolumeAttributesClass changes while the disk is in use.
var changeableInPlace = []string{"type", "iops", "throughput"}

// changeInPlace is a VolumeAttributesClass that gives claims what a copy would.
type changeInPlace struct {
	class      string
	parameters map[string]string
	claims     []types.NamespacedName
}

// offerChangeInPlace notes a claim for which two classes differ only in what EBS can modify.
func (p *planner) offerChangeInPlace(e *entry, old, target *storagev1.StorageClass) {
	parameters := differenceInPlace(old, target)
	if volume.DiskOf(e.Checked).Driver != cloud.EBS || parameters == nil || p.To.Name != "" {
		return
	}
	p.inPlace.class, p.inPlace.parameters = target.Name, parameters
	p.inPlace.claims = append(p.inPlace.claims, e.Record.From.Claim.Key())
}

// differenceInPlace returns the parameters of the VolumeAttributesClass, or nil if only a copy makes the change.
func differenceInPlace(old, target *storagev1.StorageClass) map[string]string {
	if old == nil {
		return nil
	}
	split := func(sc *storagev1.StorageClass) (changeable, fixed map[string]string) {
		changeable, fixed = map[string]string{"type": "gp3"}, map[string]string{}
		if sc.Provisioner != string(cloud.EBS) {
			changeable["type"] = "gp2" // The default of the in-tree plugin.
		}
		for name, value := range sc.Parameters {
			switch name, value := strings.ToLower(name), strings.TrimSpace(value); {
			case slices.Contains(changeableInPlace, name):
				changeable[name] = strings.ToLower(value)
			case strings.HasSuffix(name, "fstype"), name == "encrypted" && strings.EqualFold(value, "false"):
				// checkClass has compared the filesystems.
			default:
				fixed[name] = value
			}
		}
		return changeable, fixed
	}
	from, oldFixed := split(old)
	to, newFixed := split(target)
	magnetic := from["type"] == "standard" || to["type"] == "standard"
	if maps.Equal(from, to) || !maps.Equal(oldFixed, newFixed) || magnetic {
		return nil
	}
	return to
}

func (p *planner) showChangeInPlace() {
	c := p.inPlace
	if len(c.claims) == 0 {
		return
	}
	manifest, _ := json.Marshal(struct { // Plain data always marshals.
		metav1.TypeMeta `json:",inline"`
		Metadata        map[string]string `json:"metadata"`
		Driver          cloud.Driver      `json:"driverName"`
		Parameters      map[string]string `json:"parameters"`
	}{
		metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "VolumeAttributesClass"}, map[string]string{"name": c.class},
		cloud.EBS, c.parameters,
	})
	p.say("A VolumeAttributesClass makes this change on the same disks, with no copy and no restart. " +
		"The claims then keep their storageClassName. On Kubernetes 1.34 or later, you can run these commands instead:")
	p.say("  echo %s | kubectl apply -f -", terminal.ShellWord(string(manifest)))
	for _, claim := range c.claims {
		p.say(`  kubectl patch pvc %s -n %s -p '{"spec":{"volumeAttributesClassName":%q}}'`,
			claim.Name, claim.Namespace, c.class)
	}
}
