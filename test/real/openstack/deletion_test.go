//go:build real

package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	fake "moorage.dev/moorage/test/framework/fakecloud/openstack"
)

func TestDeletedServers(t *testing.T) {
	rig := &loggingCloud{realCloud: connect(t)}
	conformance.SetEnv(t, rig.Env())
	conformance.RunNovaDeletions(t, rig, "az2")
	rig.logServers("at the end")
}

// SetCompute kills a zone's nova-compute, has Nova mark it down, or starts it again.
func (c *realCloud) SetCompute(zone string, state fake.Compute) {
	stopped, host := filepath.Join(rigDir, "faults", "stopped."+zone), "host = 'compute-"+zone+"'"
	switch state {
	case fake.ComputeStopped:
		c.must(os.WriteFile(stopped, nil, 0o600))
		c.t.Cleanup(func() { _ = os.Remove(stopped) })
		text, err := os.ReadFile(filepath.Join(rigDir, "compute-"+zone+".pid"))
		c.must(err)
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		c.must(err)
		c.must(syscall.Kill(pid, syscall.SIGKILL))
		c.await("nova-compute", "false", func(context.Context) (string, error) {
			return strconv.FormatBool(syscall.Kill(pid, 0) == nil), nil
		})
	case fake.ComputeDown: // This spares the test the wait for service_down_time.
		_, err := runSQL("update nova.services set last_seen_up = last_seen_up - interval 1 day where " + host)
		c.must(err)
	case fake.ComputeUp:
		c.must(os.Remove(stopped))
		c.await("the report of nova-compute", "1", func(context.Context) (string, error) {
			return runSQL("select last_seen_up > utc_timestamp() - interval 1 hour from nova.services where " + host)
		})
	}
}

func runSQL(statement string) (string, error) {
	output, err := exec.Command("mariadb", "--no-defaults", "-h", "127.0.0.1", "-u", "root", "-Nse", statement).
		CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", statement, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// deadHost is the compute host of a zone.
type deadHost struct {
	*observedCloud
	zone string
}

func (h deadHost) DeleteServer(instance string) {
	h.SetCompute(h.zone, fake.ComputeStopped)
	h.SetCompute(h.zone, fake.ComputeDown)
	h.realCloud.SetPower(instance, fakecloud.Terminated)
	h.SetCompute(h.zone, fake.ComputeUp)
}

func (h deadHost) PowerOffGuest(instance string) { h.power.Store(instance, fakecloud.Stopped) }

// loggingCloud logs what Nova says of its servers, which is what the fake must say too.
type loggingCloud struct {
	*realCloud
	servers []string
}

func (c *loggingCloud) AddInstance(zone string) string {
	c.servers = append(c.servers, c.realCloud.AddInstance(zone))
	return c.servers[len(c.servers)-1]
}

func (c *loggingCloud) SetCompute(zone string, state fake.Compute) {
	if state != fake.ComputeStopped {
		c.logServers(map[fake.Compute]string{fake.ComputeDown: "not yet marked down", fake.ComputeUp: "marked down"}[state])
	}
	c.realCloud.SetCompute(zone, state)
}

func (c *loggingCloud) logServers(when string) {
	nova := *c.nova
	nova.Microversion = "2.60"
	get := func(reply any, path ...string) error {
		url := nova.ServiceURL(append([]string{"servers"}, path...)...)
		_, err := nova.Get(context.Background(), url, reply, nil) //nolint:bodyclose // gophercloud closes it
		return err
	}
	for i, id := range c.servers {
		var shown struct {
			Server struct {
				Status, Updated string
				Task            string `json:"OS-EXT-STS:task_state"`
				Power           int    `json:"OS-EXT-STS:power_state"`
			}
		}
		var log struct {
			InstanceActions []struct {
				Action  string
				Request string `json:"request_id"`
			}
		}
		showErr := get(&shown, id)
		c.must(get(&log, id, "os-instance-actions"))
		c.t.Logf("%s, server %d: shown %t %+v", when, i, showErr == nil, shown.Server)
		for _, action := range log.InstanceActions {
			var detail struct {
				InstanceAction struct{ Events json.RawMessage }
			}
			c.must(get(&detail, id, "os-instance-actions", action.Request))
			c.t.Logf("    %s: %s", action.Action, detail.InstanceAction.Events)
		}
	}
}
