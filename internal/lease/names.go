package lease

import (
	"strings"

	"moorage.dev/moorage/internal/cloud"
)

// IdentityPrefix starts the identity under which every replica of Moorage holds a Lease.
const IdentityPrefix = "moorage-"

// Provisioner returns the name of the Lease that a driver's stock external-provisioner holds.
func Provisioner(driver cloud.Driver) string { return strings.ReplaceAll(string(driver), ".", "-") }

// Attacher returns the name of the Lease that a driver's stock external-attacher holds.
func Attacher(driver cloud.Driver) string { return "external-attacher-leader-" + Provisioner(driver) }
