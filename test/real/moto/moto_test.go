//go:build real

// Package moto_test holds the EBS provider to an imitation of EC2 that this project did not write.
package moto_test

import (
	"testing"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/moto"
)

func TestConformance(t *testing.T) {
	server, err := moto.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	conformance.SetEnv(t, server.Env())
	conformance.Run(t, conformance.Target{
		World:   server,
		Connect: func() (cloud.Provider, error) { return ebs.New(t.Context()) },
		Zones:   [2]cloud.Zone{"us-east-1a", "us-east-1b"},
		Inject:  server.Inject,
		Effects: []fakecloud.Effect{fakecloud.LoseReply, fakecloud.Throttle, fakecloud.Deny, fakecloud.Crash},
		Except: map[string]string{
			"RepeatedCreate": "moto ignores ClientToken",
			"RefusedCreates": "moto takes any volume type and any tag",
			"Restore":        "moto makes a disk that is smaller than its snapshot",
			"StartStamp":     "moto keeps a machine's launch time when it is started again",
			"Clone":          "moto has no CopyVolumes",
			"OneHolder":      "moto lets a second machine take an attached disk, and deletes one",
			"MultiAttach":    "moto keeps one attachment for a disk",
			"WrongZone":      "moto attaches across zones",
		},
	})
}
