// Package cinder is the cloud.Provider for OpenStack: Cinder keeps the disks, and Nova attaches them.
package cinder

import (
	"strings"

	"github.com/google/uuid"

	"moorage.dev/moorage/internal/cloud"
)

// Options are the provider's settings.
type Options struct {
	// ConfigFiles are either the stock driver's cloud.conf files, where a later file overrides an earlier one, or one
	// clouds.yaml. If there are none, the settings come from a clouds.yaml in the usual places or the OS_* variables.
	ConfigFiles []string
}

// Provider talks to one project in one region.
type Provider struct {
	session *session
	pending pendingPairs

	volumeReads, serverReads batcher
}

var _ cloud.Provider = (*Provider)(nil)

// New checks the settings, but does not call the cloud. The parts of Moorage that need no cloud must start even if
// Keystone is down. The first request logs in, and returns the cause if the login fails.
func New(opts Options) (*Provider, error) {
	if _, err := loadAccount(opts.ConfigFiles...); err != nil {
		return nil, err
	}
	return &Provider{session: newSession(opts.ConfigFiles)}, nil
}

// Driver implements cloud.Provider.
func (*Provider) Driver() cloud.Driver { return cloud.Cinder }

// canonicalID returns an ID in the form that Cinder and Nova use. It returns false if the ID is not a UUID. Such an ID
// names no object, and must not be put in a URL.
func canonicalID[ID ~string](id ID) (string, bool) {
	parsed, err := uuid.Parse(strings.TrimSpace(string(id)))
	return parsed.String(), err == nil
}

// canonicalIDs maps each well-formed ID to its canonical form.
func canonicalIDs[ID ~string](ids []ID) map[ID]string {
	forms := make(map[ID]string, len(ids))
	for _, id := range ids {
		if form, ok := canonicalID(id); ok {
			forms[id] = form
		}
	}
	return forms
}
