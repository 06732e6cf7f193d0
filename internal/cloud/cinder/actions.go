package cinder

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/instanceactions"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"moorage.dev/moorage/internal/cloud"
)

// powerOffEvents maps each action that powers a guest off to the events with which the compute service reports that it
// has done so.
var powerOffEvents = map[string][]string{
	"delete":        {"compute_terminate_instance", "compute_soft_delete_instance"},
	"stop":          {"compute_stop_instance"},
	"shelve":        {"compute_shelve_instance"},
	"shelveOffload": {"compute_shelve_offload_instance"},
}

// powerNeutralActions never start a guest. Any action that is neither here nor in powerOffEvents may have started it.
var powerNeutralActions = []string{
	"attach_volume", "detach_volume", "extend_volume", "attach_interface", "detach_interface",
	"lock", "unlock", "createImage", "createBackup",
}

// loggedPower is the guest's power state according to the server's action log.
type loggedPower int

const (
	// noLog means that no action log could be read. This includes another project's server, and a deleted server that the
	// cloud's operator has archived.
	noLog loggedPower = iota
	mayRun
	reportedOff
)

// readActionLog checks whether a server's compute service has reported the guest off, with no later action that could
// start it. While that service is down, Nova deletes a server only from its database, and the guest keeps running (P5).
func (p *Provider) readActionLog(ctx context.Context, server string) (loggedPower, *cloud.Error) {
	power, failure := p.searchActionLog(ctx, server)
	if failure != nil && (failure.Code == notFound || failure.Kind == cloud.Denied && failure.Op != opLogIn) {
		return power, nil
	}
	return power, failure
}

// searchActionLog reads the actions from newest to oldest, which is the order in which Nova lists them.
func (p *Provider) searchActionLog(ctx context.Context, server string) (loggedPower, *cloud.Error) {
	power := noLog
	for marker := ""; ; {
		actions, failure := p.listActionsAfter(ctx, server, marker)
		if failure != nil || len(actions) == 0 || actions[len(actions)-1].RequestID == marker {
			return power, failure
		}
		power = mayRun
		for _, action := range actions {
			marker = action.RequestID
			if slices.Contains(powerNeutralActions, action.Action) {
				continue
			}
			if powerOffEvents[action.Action] == nil {
				return mayRun, nil
			}
			done, failure := p.checkPowerOff(ctx, server, action)
			if failure != nil {
				return mayRun, failure
			}
			if done {
				return reportedOff, nil
			}
		}
	}
}

func (p *Provider) listActionsAfter(
	ctx context.Context, server, marker string,
) ([]instanceactions.InstanceAction, *cloud.Error) {
	var actions []instanceactions.InstanceAction
	failure := p.session.sendRequest(ctx, listActions, func(ctx context.Context, s *services) error {
		pager := instanceactions.List(s.nova, server, instanceactions.ListOpts{Marker: marker})
		return pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (more bool, err error) {
			actions, err = instanceactions.ExtractInstanceActions(page)
			return false, err
		})
	})
	return actions, failure
}

// checkPowerOff reports whether an action's events show that the guest was powered off. The action alone shows only
// that Nova's API accepted the request.
func (p *Provider) checkPowerOff(
	ctx context.Context, server string, action instanceactions.InstanceAction,
) (bool, *cloud.Error) {
	var detail instanceactions.InstanceActionDetail
	failure := p.session.sendRequest(ctx, showAction, func(ctx context.Context, s *services) (err error) {
		detail, err = instanceactions.Get(ctx, s.nova, server, action.RequestID).Extract()
		return err
	})
	if failure != nil || detail.Events == nil {
		return false, failure
	}
	return slices.ContainsFunc(*detail.Events, func(event instanceactions.Event) bool {
		return event.Result == "Success" && slices.Contains(powerOffEvents[action.Action], event.Event)
	}), nil
}
