package lease

import (
	"strings"

	"moorage.dev/moorage/internal/cloud"
)

// IdentityPrefix starts the identity under which every replica of Moorage holds a Lease.
const IdentityPrefix = "moorage-"

// Provisioner is the name of the Lease that a driver's stock provisioner holds.
func Provisioner(driver cloud.Driver) string { return strings.ReplaceAll(string(driver), ".", "-") }

// Attacher is the name of the Lease that a driver's stock attacher holds.
func Attacher(driver cloud.Driver) string { return "external-attacher-leader-" + Provisioner(driver) }
