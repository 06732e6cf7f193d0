// Package openstack is a strict fake of Keystone, Nova and Cinder, served over HTTP on loopback. The suite in
// test/framework/conformance checks that the fake behaves like the real services.
package openstack

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// The one account that the fake knows.
const (
	Region           = "RegionOne"
	Username         = "demo"
	UserID           = "0b7c6f1de3a94f0c8a51d2e7c4b9a630"
	Password         = "fake-password"
	Project          = "demo"
	ProjectID        = "5f3a9c2e71b84d6fa0c8e1d4b7269f05"
	CredentialID     = "9d41e7a0c35b4f28b6e2a8c17f0d5b93"
	CredentialName   = "moorage"
	CredentialSecret = "fake-credential-secret"
)

// The volume types that exist from the start.
const (
	DefaultType     = "__DEFAULT__"
	MultiAttachType = "multiattach"
)

// Cloud is one project in one region. By default, Cinder has every zone in which a machine or a disk was added, and
// Nova attaches only within a zone.
type Cloud struct {
	fakecloud.Faults

	api     *httptest.Server
	closed  chan struct{}
	close   func()
	working sync.WaitGroup

	mu        sync.Mutex
	observers []func(fakecloud.Call)
	requests  map[Service]int
	tokens    map[string]time.Time
	volumes   []*volume
	snapshots map[string]snapshot
	backups   map[string]backup
	servers   []*server
	// types maps each volume type to whether it allows multi-attach.
	types       map[string]bool
	volumeZones []string
	zonesFixed  bool
	delays      fakecloud.Delays
	settings    Settings
	held        map[Service]chan struct{}
}

// Settings are what an operator configures.
type Settings struct {
	// CrossZoneAttach is Nova's cross_az_attach.
	CrossZoneAttach bool
	// CrossZoneCopies is the opposite of Cinder's cloned_volume_same_az.
	CrossZoneCopies bool
	// MaxDisks is Nova's max_disk_devices_to_attach, and VolumeQuota is Cinder's quota_volumes. Zero is no limit.
	MaxDisks, VolumeQuota int
	PageSize              int
	TokenLifetime         time.Duration
	// Secret is the secret of the application credential.
	Secret string
	// Regions are the regions in the service catalog. Only the endpoints of Region work.
	Regions []string
	// KeystoneDown makes every login fail with a 503.
	KeystoneDown bool
	// ClockAhead is added to the Date header of responses and to the creation time of new volumes.
	ClockAhead time.Duration
}

var _ fakecloud.Cloud = (*Cloud)(nil)

// New starts a fake with no machine and no disk.
func New() *Cloud {
	c := &Cloud{
		closed:    make(chan struct{}),
		requests:  map[Service]int{},
		tokens:    map[string]time.Time{},
		snapshots: map[string]snapshot{},
		backups:   map[string]backup{},
		types:     map[string]bool{DefaultType: false, MultiAttachType: true},
		held:      map[Service]chan struct{}{},
		settings:  Settings{PageSize: 1000, TokenLifetime: time.Hour, Secret: CredentialSecret, Regions: []string{Region}},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /identity/v3/auth/tokens", c.issueToken)
	c.routeCinder(mux)
	c.routeNova(mux)
	c.api = httptest.NewServer(mux)
	c.close = sync.OnceFunc(func() {
		close(c.closed)
		c.api.Close()
		c.working.Wait()
	})
	return c
}

// Close implements fakecloud.Cloud.
func (c *Cloud) Close() { c.close() }

// Name implements fakecloud.Cloud.
func (*Cloud) Name() string { return "openstack" }

// Driver implements fakecloud.Cloud.
func (*Cloud) Driver() string { return "cinder.csi.openstack.org" }

// AuthURL is Keystone's address.
func (c *Cloud) AuthURL() string { return c.api.URL + "/identity/v3" }

// Env implements fakecloud.Cloud. The empty variables stop the SDK from reading a developer's own clouds.yaml.
func (c *Cloud) Env() []string {
	return []string{
		"OS_CLOUD=", "OS_CLIENT_CONFIG_FILE=", "OS_INTERFACE=public",
		"OS_AUTH_URL=" + c.AuthURL(), "OS_REGION_NAME=" + Region,
		"OS_APPLICATION_CREDENTIAL_ID=" + CredentialID, "OS_APPLICATION_CREDENTIAL_SECRET=" + CredentialSecret,
	}
}

// CloudConf is a cloud.conf for this fake.
func (c *Cloud) CloudConf() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprintf("[Global]\nauth-url = %s\nregion = %s\napplication-credential-id = %s\n"+
		"application-credential-secret = %s\n",
		c.AuthURL(), Region, CredentialID, c.settings.Secret)
}

// Configure changes the settings.
func (c *Cloud) Configure(change func(*Settings)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.settings)
}

// SetDelays implements fakecloud.Cloud.
func (c *Cloud) SetDelays(delays fakecloud.Delays) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delays = delays
}

// Observe implements fakecloud.Cloud.
func (c *Cloud) Observe(f func(fakecloud.Call)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observers = append(c.observers, f)
}

// Requests counts the requests that a service has had.
func (c *Cloud) Requests(service Service) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests[service]
}

// A step is one part of an operation that continues after the API has replied.
type step struct {
	// The step waits for this long, and then for gate to close, if there is one.
	after time.Duration
	gate  <-chan struct{}
	do    func()
}

// runLater runs the steps in order in the background, each with the lock held.
func (c *Cloud) runLater(steps ...step) {
	c.working.Go(func() {
		for _, s := range steps {
			select {
			case <-time.After(s.after):
			case <-c.closed:
				return
			}
			if s.gate != nil {
				select {
				case <-s.gate:
				case <-c.closed:
					return
				}
			}
			c.mu.Lock()
			s.do()
			c.mu.Unlock()
		}
	})
}
