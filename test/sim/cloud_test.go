package sim_test

import (
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

const (
	zone       = "us-east-1a"
	uuidPrefix = "00000000-0000-0000-0000-"
	// A stale read goes this far back, and no more than staleRun follow one another. Power lags less than a machine boots.
	diskLag, powerLag = 30 * time.Second, 5 * time.Second
	staleRun          = 3
)

// provider is the cloud's truth. As EBS it has tokens, dates its attachments, and its reads lag. As Cinder it does none
// of that.
type provider struct {
	w      *world
	driver cloud.Driver
	disks  []*disk
	// snapshots has what each disk held when its snapshot was cut.
	snapshots map[cloud.SnapshotID]contents
	// skew is how far its clock is ahead.
	skew time.Duration
	// From otherSince to otherUntil, Moorage's credentials see an account that is empty.
	otherSince, otherUntil time.Time
}

func (p *provider) inOtherAccount() bool { return time.Now().Before(p.otherUntil) }

type disk struct {
	id          cloud.DiskID
	name, token string
	// made is set for a disk that Moorage created. named says that a PV has had it, and condemned that this PV was
	// released with policy Delete.
	made, named, releasedForDeletion bool
	// states have no ID once the disk is gone.
	states history[cloud.Disk]
	// attachmentNames has its VolumeAttachment's name for each node, as hashing it again and again is slow.
	attachmentNames map[string]string
}

// history is every state that something has had.
type history[T any] struct {
	times  []time.Time
	states []T
	stale  int
}

func (h *history[T]) set(state T) {
	h.times, h.states = append(h.times, time.Now()), append(h.states, state)
}
func (h *history[T]) now() T { return h.states[len(h.states)-1] }

func (h *history[T]) read(w *world, lag time.Duration) (state T) {
	if w.cloud.driver != cloud.EBS || h.stale == staleRun || !w.fault("stale cloud read", 0.3) {
		h.stale = 0
		return h.now()
	}
	h.stale++
	if i, _ := slices.BinarySearchFunc(h.times, time.Now().Add(-w.upTo(lag)), time.Time.Compare); i > 0 {
		state = h.states[i-1]
	}
	return state
}

func (d *disk) exists() bool { return d.states.now().ID != "" }

// holder is the one machine that has the disk, in whatever state, or zero.
func (d *disk) holder() (held cloud.Attachment) {
	if all := d.states.now().Attachments; len(all) > 0 {
		return all[0]
	}
	return held
}

func (p *provider) change(d *disk, change func(*cloud.Disk)) {
	state := d.states.now()
	change(&state)
	d.states.set(state)
	p.w.note("cloud: disk %s is %q %v %s", d.id, state.State, d.holder().State, d.holder().Instance)
	p.w.wakeActors()
}

func (p *provider) hold(d *disk, held ...cloud.Attachment) {
	p.change(d, func(state *cloud.Disk) { state.Attachments = held })
}

// finish ends an operation later, unless something else has happened to the disk by then.
func (p *provider) finish(d *disk, end func()) {
	version, takes := len(d.states.states), p.w.upTo(time.Second)
	if p.w.fault("slow cloud operation", 0.05) {
		takes = p.w.upTo(20 * time.Second)
	}
	p.w.after(takes, func() {
		if len(d.states.states) == version {
			end()
		}
	})
}

func (p *provider) addDisk(name string, state cloud.DiskState) *disk {
	d := &disk{id: cloud.DiskID(fmt.Sprintf("vol-%x", len(p.disks)+1)), name: name, attachmentNames: map[string]string{}}
	if p.driver == cloud.Cinder {
		d.id = cloud.DiskID(fmt.Sprintf("%s%012x", uuidPrefix, len(p.disks)+1))
	}
	d.states.set(cloud.Disk{ID: d.id, State: state, Zone: zone, SizeGiB: 1, Created: time.Now()})
	p.disks, p.w.storages[string(d.id)] = append(p.disks, d), &storage{name: string(d.id), disk: d}
	return d
}

func refusal(kind cloud.Kind) error {
	return &cloud.Error{Kind: kind, Op: "call", Message: string(kind)}
}

func (p *provider) create(spec cloud.DiskSpec) (cloud.DiskID, error) {
	if p.inOtherAccount() {
		// A call that was decided on before the change cannot be helped. The model has that one refused.
		if time.Since(p.otherSince) > longestDecision {
			p.w.broken("P7", "disk %s is made in another account", spec.Name)
		}
		return "", refusal(cloud.Throttled)
	}
	if i := slices.IndexFunc(p.disks, func(d *disk) bool { return d.token == spec.Token }); i >= 0 &&
		p.driver == cloud.EBS {
		if d := p.disks[i]; d.exists() {
			return d.id, nil
		}
		return "", refusal(cloud.TokenSpent)
	}
	restored, found := p.snapshots[spec.Snapshot]
	if spec.Snapshot != "" && !found {
		return "", refusal(cloud.Invalid)
	}
	p.w.counts[didCreate]++
	d := p.addDisk(spec.Name, cloud.DiskCreating)
	d.states.states[0].Source, p.w.storages[string(d.id)].contents = string(spec.Snapshot), restored
	d.token, d.made = spec.Token, true
	p.finish(d, func() {
		p.change(d, func(state *cloud.Disk) {
			state.State = cloud.DiskReady
			if p.w.fault("disk fails late", 0.05) {
				state.State = cloud.DiskFailed
			}
		})
	})
	return d.id, nil
}

func (p *provider) delete(d *disk) error {
	p.w.judgeDelete(d)
	if state := d.states.now().State; state == cloud.DiskCreating || state == cloud.DiskDeleting {
		return refusal(cloud.Busy)
	}
	p.w.counts[didDelete]++
	p.change(d, func(state *cloud.Disk) { state.State = cloud.DiskDeleting })
	p.finish(d, func() { p.change(d, func(state *cloud.Disk) { *state = cloud.Disk{} }) })
	return nil
}

func (p *provider) attach(d *disk, m *machine) (cloud.Attachment, error) {
	if m == nil {
		return cloud.Attachment{}, refusal(cloud.InstanceNotFound)
	}
	p.w.judgeAttach(d, m)
	switch {
	case m.power.now() == cloud.Terminated:
		return cloud.Attachment{}, refusal(cloud.Busy)
	case d.holder().Instance != "":
		return cloud.Attachment{}, refusal(cloud.InUse)
	case d.states.now().State != cloud.DiskReady:
		return cloud.Attachment{}, refusal(cloud.Busy)
	}
	p.w.counts[didAttach]++
	held := cloud.Attachment{Instance: m.id, State: cloud.Attaching, Device: fmt.Sprint("/dev/xvd", p.w.counts[didAttach])}
	if p.driver == cloud.EBS {
		held.Since = time.Now().Add(p.skew)
	}
	p.hold(d, held)
	p.finish(d, func() {
		if p.w.fault("attach fails late", 0.05) {
			p.hold(d)
			return
		}
		p.hold(d, cloud.Attachment{Instance: m.id, State: cloud.Attached, Device: held.Device, Since: held.Since})
	})
	return held, nil
}

func (p *provider) detach(d *disk, m *machine) error {
	held := d.holder()
	switch {
	case m == nil:
		return refusal(cloud.InstanceNotFound)
	case held.Instance != m.id:
		return refusal(cloud.NotAttached)
	case held.State == cloud.Detaching, held.State == cloud.Attaching && p.driver == cloud.Cinder:
		return refusal(cloud.Busy)
	}
	p.w.judgeDetach(d, m)
	p.w.counts[didDetach]++
	held.State = cloud.Detaching
	p.hold(d, held)
	p.finish(d, func() { p.hold(d) })
	return nil
}
