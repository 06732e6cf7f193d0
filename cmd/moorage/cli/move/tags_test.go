package move

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
)

// taggedCloud is a fake cloud, with the ways in which a shell can lack access to it.
type taggedCloud struct {
	fakecloud.Cloud
	prefix, credential string
	denyTagging        func()
	// command has placeholders for the disk's ID and the prefix.
	command string
}

func newTaggedClouds() map[string]func() taggedCloud {
	return map[string]func() taggedCloud{
		"EBS": func() taggedCloud {
			f := ec2.New()
			return taggedCloud{
				f, "kubernetes.io/created-for/", "AWS_ACCESS_KEY_ID",
				func() { f.SetGate(func(ec2.Parameters) bool { return false }) },
				"aws ec2 create-tags --resources ID --tags Key=PREFIXpvc/name,Value=data Key=PREFIXpvc/namespace,Value=shop\n",
			}
		},
		"Cinder": func() taggedCloud {
			f := openstack.New()
			return taggedCloud{
				f, "csi.storage.k8s.io/", "OS_APPLICATION_CREDENTIAL_SECRET",
				func() { f.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Tag}, Effect: fakecloud.Deny}) },
				"openstack volume set --property PREFIXpvc/name=data --property PREFIXpvc/namespace=shop ID\n",
			}
		},
	}
}

func TestCorrectTags(t *testing.T) {
	type (
		claimName = [2]string
		change    = func(*testing.T, taggedCloud, *corev1.PersistentVolume)
	)
	temporary, users, untagged := claimName{"moorage-system", "move-abc"}, claimName{"shop", "data"}, claimName{}
	cases := map[string]struct {
		before, after claimName
		change        change
		says          string
		printsCommand bool
	}{
		"a temporary claim": {before: temporary, after: users, says: `now name claim "shop/data"`},
		"a renamed claim":   {before: claimName{"shop", "old"}, after: users, says: "now name"},
		"already right":     {before: users, after: users},
		"no such tags":      {before: untagged, after: untagged},
		"no permission": {
			temporary, temporary, func(_ *testing.T, f taggedCloud, _ *corev1.PersistentVolume) { f.denyTagging() },
			"could not be changed", true,
		},
		"no credentials": {
			temporary, temporary, func(t *testing.T, f taggedCloud, _ *corev1.PersistentVolume) { t.Setenv(f.credential, "") },
			"could not be read", true,
		},
		"another driver": {
			before: temporary, after: temporary,
			change: func(_ *testing.T, _ taggedCloud, pv *corev1.PersistentVolume) { pv.Spec.CSI.Driver = "nfs.csi.k8s.io" },
		},
		"a claimRef with an invalid name": {
			before: temporary, after: temporary,
			change: func(_ *testing.T, _ taggedCloud, pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.Name = "two words" },
		},
	}
	for cloudName, newCloud := range newTaggedClouds() {
		for name, c := range cases {
			t.Run(cloudName+"/"+name, func(t *testing.T) {
				f := newCloud()
				t.Cleanup(f.Close)
				conformance.SetEnv(t, f.Env())
				tagsFor := func(claim claimName) map[string]string {
					tags := map[string]string{"team": "payments"}
					if claim != untagged {
						tags[f.prefix+"pvc/namespace"], tags[f.prefix+"pvc/name"] = claim[0], claim[1]
					}
					return tags
				}
				id, pv := f.AddDisk("us-east-1a", 1, tagsFor(c.before)), &corev1.PersistentVolume{}
				pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: f.Driver(), VolumeHandle: id}
				pv.Spec.ClaimRef = volume.ClaimRef("shop", "data", "uid")
				if c.change != nil {
					c.change(t, f, pv)
				}

				var out strings.Builder
				correctTags(t.Context(), &out, config.Defaults("moorage-system"), pv)
				if disk, _ := f.Disk(id); !maps.Equal(disk.Tags, tagsFor(c.after)) {
					t.Errorf("the tags are %v, want %v", disk.Tags, tagsFor(c.after))
				}
				command := strings.NewReplacer("ID", id, "PREFIX", f.prefix).Replace(f.command)
				if said := out.String(); !strings.Contains(said, c.says) || (said == "") != (c.says == "") ||
					strings.HasSuffix(said, command) != c.printsCommand {
					t.Errorf("it printed %q, want %q, and the command %q: %t", said, c.says, command, c.printsCommand)
				}
			})
		}
	}
}
