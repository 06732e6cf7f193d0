package cache

import (
	"bytes"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

type specs = map[string]coordinationv1.LeaseSpec

func encodeLeases(t testing.TB, all specs) []byte {
	list := &coordinationv1.LeaseList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for name, spec := range all {
		list.Items = append(list.Items, coordinationv1.Lease{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: "kube-node-lease", Generation: 3, Labels: map[string]string{"a": "b"},
		}})
	}
	var body bytes.Buffer
	if err := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(list, &body); err != nil {
		t.Fatal(err)
	}
	return body.Bytes()
}

func decodeLeases(body []byte) (specs, error) {
	got := specs{}
	err := decodeLeaseSpecs(body, func(node string, spec coordinationv1.LeaseSpec) { got[node] = spec })
	return got, err
}

var someLeases = specs{
	"n1": {
		HolderIdentity: new("n1"), LeaseDurationSeconds: new(int32(40)),
		RenewTime: new(metav1.NewMicroTime(time.Unix(1_900_000_000, 123_456_000))),
	},
	"never renewed": {},
}

func TestLeaseSpecsAreDecodedAsKubernetesEncodesThem(t *testing.T) {
	for _, want := range []specs{someLeases, {}} {
		got, err := decodeLeases(encodeLeases(t, want))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("got the error %v, and the difference %s", err, diff)
		}
	}
}

// A node whose Lease is not in the list counts as silent, which is one of the two signals for a failover.
func TestP5ADamagedListOfLeasesIsNeverTakenForAShorterOne(t *testing.T) {
	whole := encodeLeases(t, someLeases)
	bodies := [][]byte{[]byte(`{"kind":"LeaseList","items":[]}`)}
	for length := range whole {
		bodies = append(bodies, whole[:length])
	}
	for _, body := range bodies {
		if got, err := decodeLeases(body); err == nil && len(got) != len(someLeases) {
			t.Errorf("%q was decoded as %v", body, got)
		}
	}
}

func FuzzLeaseSpecs(f *testing.F) {
	f.Add(encodeLeases(f, someLeases))
	f.Fuzz(func(t *testing.T, body []byte) {
		if got, err := decodeLeases(body); err == nil && len(got) > len(body)/2 {
			t.Errorf("%d bytes gave %d Leases", len(body), len(got))
		}
	})
}
