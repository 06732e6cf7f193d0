// Package moto runs moto, an independent imitation of EC2, as a fakecloud.Cloud.
//
// It proves the wire format and the happy path. Its operations finish at once, and it enforces no exclusivity,
// zones, limits or client tokens: package fakecloud/ec2 does those.
package moto

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"moorage.dev/moorage/test/framework/fakecloud"
	fakeec2 "moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

// Cloud is a running moto, behind a proxy that observes calls and injects faults. Its zones are us-east-1a to
// us-east-1f. The methods of fakecloud.Cloud cannot return an error, so they panic if moto fails.
type Cloud struct {
	faults fakecloud.Faults
	dir    string
	server *process.Process
	proxy  *httptest.Server
	api    *ec2.Client
	closed atomic.Bool

	mu        sync.Mutex
	observers []func(fakecloud.Call)
	roots     map[string]bool
}

var _ fakecloud.Cloud = (*Cloud)(nil)

// Start installs moto on first use, and returns once moto answers. The context applies only to the startup.
func Start(ctx context.Context) (*Cloud, error) {
	program, err := tools.Moto(ctx)
	if err != nil {
		return nil, err
	}
	address, err := process.FreeAddress()
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	c := &Cloud{roots: map[string]bool{}}
	c.dir, err = os.MkdirTemp("", "moorage-moto-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "-H", host, "-p", port)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "AWS_EC2_METADATA_DISABLED=true"}
	c.server, err = process.Start(cmd, filepath.Join(c.dir, "moto.log"))
	if err != nil {
		_ = os.RemoveAll(c.dir)
		return nil, err
	}
	c.proxy = httptest.NewServer(c.proxyTo(address))
	c.api = ec2.New(ec2.Options{
		Region:       fakeec2.Region,
		BaseEndpoint: new("http://" + address),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "testing", SecretAccessKey: "testing"}, nil
		}),
	})
	err = c.server.WaitReady(ctx, process.Answers(http.DefaultClient, "http://"+address+"/moto-api/"))
	if err == nil {
		// The first call loads moto's EC2 backend, which can take longer than a provider's timeout.
		_, err = c.api.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{})
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("starting moto: %w", err)
	}
	return c, nil
}

// Name implements fakecloud.Cloud.
func (c *Cloud) Name() string { return "aws" }

// Driver implements fakecloud.Cloud.
func (c *Cloud) Driver() string { return "ebs.csi.aws.com" }

// Env implements fakecloud.Cloud.
func (c *Cloud) Env() []string { return fakeec2.SealedEnv(c.proxy.URL) }

// SetDelays does nothing: moto's operations take no time.
func (c *Cloud) SetDelays(fakecloud.Delays) {}

// Close implements fakecloud.Cloud.
func (c *Cloud) Close() {
	firstClose := c.closed.CompareAndSwap(false, true)
	if firstClose {
		c.server.Kill()
		c.proxy.Close()
		_ = os.RemoveAll(c.dir)
	}
}

// check reports whether err is nil. It panics on an error, unless the Cloud has been closed.
func (c *Cloud) check(err error) (ok bool) {
	if err != nil && !c.closed.Load() {
		panic(fmt.Sprintf("moto: %v\n%s", err, c.server.Tail(20)))
	}
	return err == nil
}
