package grow

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Nothing is dialled here.
func TestAddressOf(t *testing.T) {
	for address, want := range map[string]bool{
		"10.0.0.7": true, "2001:db8::7": true, "127.0.0.1": true,
		"169.254.1.1": false, "::ffff:169.254.1.1": false, "fe80::1": false, "2001:db8::7%eth0": false,
		"0.0.0.0": false, "224.0.0.1": false, "node.example.com": false, "": false,
	} {
		node := &corev1.Node{}
		node.Status.Addresses = []corev1.NodeAddress{{Address: address}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = 10250
		if _, usable := addressOf(node); usable != want {
			t.Errorf("%q is usable: %t, want %t", address, usable, want)
		}
	}
}

func TestKeepsALimitedNumberOfConnections(t *testing.T) {
	r := &readers{kept: sets.New[string]()}
	for range 2 {
		for i := range keptConnections + 1 {
			if kept := r.reserveConnection(fmt.Sprint(i), true); kept != (i < keptConnections) {
				t.Fatalf("connection %d is kept: %t", i, kept)
			}
		}
	}
	r.reserveConnection("0", false)
	if kept := r.reserveConnection("another", true); !kept {
		t.Error("a connection that is no longer wanted has kept its place")
	}
}
