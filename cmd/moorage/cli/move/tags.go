package move

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// tagTimeout is short because the move is already done, and a search for credentials that do not exist can be slow.
const tagTimeout = 5 * time.Second

// correctTags makes the tags that name a disk's claim agree with the PV's claimRef, using this shell's credentials. If
// it cannot, it prints the command that does. It adds no tag that the disk does not have.
func correctTags(ctx context.Context, out io.Writer, settings *config.Run, pv *corev1.PersistentVolume) {
	disk, claim := volume.DiskOf(pv), pv.Spec.ClaimRef
	traits := providers.Of(disk.Driver)
	if traits == nil || claim == nil {
		return
	}
	id := disk.CloudID()
	shell := *settings
	var err error
	shell.Cloud, err = config.CloudOf(id)
	// The ID and the names go into a shell command, and the API server validates none of them on a PV.
	if err != nil || !isValidName(claim.Namespace) || !isValidName(claim.Name) {
		return
	}
	say := func(format string, args ...any) { fmt.Fprintln(out, terminal.Printable(fmt.Sprintf(format, args...))) }
	name := claim.Namespace + "/" + claim.Name

	ctx, cancel := context.WithTimeout(ctx, tagTimeout)
	defer cancel()
	tagger, current, err := readTags(ctx, &shell, id)
	if err != nil {
		say("The tags of disk %s may still name another claim than %q. They could not be read (%v). To set them, run:",
			id, name, err)
		say("  %s", traits.TagCommand(id, tagsNaming(claim, traits.ClaimTags[0])))
		return
	}
	corrections := findCorrections(traits, current, claim)
	if len(corrections) == 0 {
		return
	}
	if err := tagger.SetTags(ctx, id, corrections); err != nil {
		say("The tags of disk %s still name another claim than %q. They could not be changed (%v). To set them, run:",
			id, name, err)
		say("  %s", traits.TagCommand(id, corrections))
		return
	}
	say("The tags of disk %s now name claim %q.", id, name)
}

func isValidName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func readTags(ctx context.Context, settings *config.Run, id cloud.DiskID) (cloud.Tagger, map[string]string, error) {
	provider, err := providers.Connect(ctx, settings)
	if err != nil {
		return nil, nil, err
	}
	tagger, canTag := provider.(cloud.Tagger)
	if !canTag {
		return nil, nil, fmt.Errorf("moorage cannot change tags with --cloud=%s", settings.Cloud)
	}
	disks, err := tagger.Disks(ctx, []cloud.DiskID{id})
	if err != nil {
		return nil, nil, err
	}
	if len(disks) == 0 {
		return nil, nil, errors.New("the region, account or project of this shell's credentials has no such disk")
	}
	return tagger, disks[0].Tags, nil
}

// findCorrections returns the right values for those of a disk's tags that name another claim.
func findCorrections(traits *cloud.Traits, current map[string]string, claim *corev1.ObjectReference) map[string]string {
	corrections := map[string]string{}
	for _, keys := range traits.ClaimTags {
		for key, wanted := range tagsNaming(claim, keys) {
			if value, tagged := current[key]; tagged && value != wanted {
				corrections[key] = wanted
			}
		}
	}
	return corrections
}

func tagsNaming(claim *corev1.ObjectReference, keys cloud.ClaimTags) map[string]string {
	return map[string]string{keys.Namespace: claim.Namespace, keys.Name: claim.Name}
}
