// Package cinder is the cloud.Provider for OpenStack: Cinder keeps the disks, and Nova attaches them.
package cinder

import (
	"strings"

	"github.com/google/uuid"

	"moorage.dev/moorage/internal/cloud"
)

// Options are the provider's settings.
type Options struct {
	// ConfigFiles are the stock driver's cloud.conf, of which a later one overrides an earlier, or one clouds.yaml.
	// Without any, clouds.yaml is looked for in the usual places, and then the OS_* variables are read.
	ConfigFiles []string
}

// Provider talks to one project in one region.
type Provider struct {
	session *session
	pending pendingPairs

	volumeReads, serverReads batcher
}

var _ cloud.Provider = (*Provider)(nil)

// New checks the settings, and makes no call: whatever Keystone does, all that needs no cloud must start. The first
// request logs in, and fails with the cause if it cannot.
func New(opts Options) (*Provider, error) {
	if _, err := loadAccount(opts.ConfigFiles...); err != nil {
		return nil, err
	}
	return &Provider{session: newSession(opts.ConfigFiles)}, nil
}

// Driver implements cloud.Provider.
func (*Provider) Driver() cloud.Driver { return cloud.Cinder }

// canonical returns an ID as the services write it. Whatever is no UUID names nothing, and never reaches a URL.
func canonical[ID ~string](id ID) (string, bool) {
	parsed, err := uuid.Parse(strings.TrimSpace(string(id)))
	return parsed.String(), err == nil
}

// canonicalAll maps each well-formed ID to its canonical form.
func canonicalAll[ID ~string](ids []ID) map[ID]string {
	forms := make(map[ID]string, len(ids))
	for _, id := range ids {
		if form, ok := canonical(id); ok {
			forms[id] = form
		}
	}
	return forms
}
