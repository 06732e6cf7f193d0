package attacher

import (
	"context"
	"strings"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
)

// request is an attach or a detach. The answer to an attach is the attachment that the cloud accepted.
type request struct {
	operation operation
	disk      cloud.DiskID
	instance  cloud.InstanceID
}

func (r request) String() string {
	return string(r.operation) + " " + string(r.disk) + " " + strings.ToLower(string(r.instance))
}

func (r request) Send(ctx context.Context, c engine.Clients) (cloud.Attachment, error) {
	if r.operation == opAttach {
		return c.Cloud.Attach(ctx, r.disk, r.instance)
	}
	return cloud.Attachment{}, c.Cloud.Detach(ctx, r.disk, r.instance)
}

func (a attachment) request(op operation) request {
	return request{operation: op, disk: a.disk.CloudID(), instance: a.instance()}
}

func (a attachment) call(op operation, why reason.Reason) engine.Step {
	step := engine.Call(a.request(op), why)
	if a.urgent {
		step = step.Urgent()
	}
	if a.traits.SerialAttach {
		return step.Exclusive(string(a.instance()))
	}
	return step
}
