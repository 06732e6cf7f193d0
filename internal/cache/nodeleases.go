package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NodeLeaseLister lists the nodes' Leases live, and calls visit for each. If it fails, it may have called visit for
// only some of them.
type NodeLeaseLister func(ctx context.Context, visit func(node string, spec coordinationv1.LeaseSpec)) error

// listWholeLeases is the lister for a client that has no connection of its own.
func listWholeLeases(reader client.Reader) NodeLeaseLister {
	return func(ctx context.Context, visit func(string, coordinationv1.LeaseSpec)) error {
		var leases coordinationv1.LeaseList
		err := reader.List(ctx, &leases, client.InNamespace(corev1.NamespaceNodeLease))
		for i := range leases.Items {
			visit(leases.Items[i].Name, leases.Items[i].Spec)
		}
		return err
	}
}

// listLeaseSpecs returns a lister that decodes only each Lease's name and spec, from a buffer that it reuses. Failover
// lists the Leases every second. On 1,000 nodes a whole decoding makes 2.5 MB of garbage each time, and collecting that
// would add half to an idle leader's processor use.
func listLeaseSpecs(coordination rest.Interface) NodeLeaseLister {
	var (
		mu     sync.Mutex
		buffer bytes.Buffer
	)
	return func(ctx context.Context, visit func(string, coordinationv1.LeaseSpec)) error {
		body, err := coordination.Get().Namespace(corev1.NamespaceNodeLease).Resource("leases").
			SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
		if err != nil {
			return err
		}
		defer body.Close()
		mu.Lock()
		defer mu.Unlock()
		buffer.Reset()
		if _, err := buffer.ReadFrom(body); err != nil {
			return fmt.Errorf("reading the list of Leases: %w", err)
		}
		if err := decodeLeaseSpecs(buffer.Bytes(), visit); err != nil {
			return fmt.Errorf("decoding the list of Leases: %w", err)
		}
		return nil
	}
}

// The numbers of the protobuf fields that lead to a Lease's name and spec. They are part of the Kubernetes API.
const (
	envelopeRaw              protowire.Number = 2
	listItems                protowire.Number = 2
	leaseMetadata, leaseSpec protowire.Number = 1, 2
	metadataName             protowire.Number = 1
)

func decodeLeaseSpecs(body []byte, visit func(string, coordinationv1.LeaseSpec)) error {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	list, err := findField(envelope, envelopeRaw)
	// A missing list must not pass for an empty one, which would make every node look silent.
	if !isProtobuf || list == nil {
		return errors.Join(errors.New("the response has no list in protobuf"), err)
	}
	return visitFields(list, listItems, func(lease []byte) error {
		metadata, metadataErr := findField(lease, leaseMetadata)
		name, nameErr := findField(metadata, metadataName)
		encoded, specErr := findField(lease, leaseSpec)
		var spec coordinationv1.LeaseSpec
		if err := errors.Join(metadataErr, nameErr, specErr, spec.Unmarshal(encoded)); err != nil {
			return err
		}
		visit(string(name), spec)
		return nil
	})
}

// findField returns the bytes of a message's field, or nil.
func findField(message []byte, number protowire.Number) (found []byte, err error) {
	err = visitFields(message, number, func(value []byte) error {
		found = value
		return nil
	})
	return found, err
}

// visitFields calls visit with each value of a field that holds a string or a message.
func visitFields(message []byte, wanted protowire.Number, visit func([]byte) error) error {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		if number == wanted && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			if err := visit(value); err != nil {
				return err
			}
		}
		message = message[length:]
	}
	return nil
}
