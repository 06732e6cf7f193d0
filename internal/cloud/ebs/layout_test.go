package ebs

import "testing"

func TestAnAttachUsesTheLastReadingOfItsMachine(t *testing.T) {
	r := start(t)
	machine := r.machine(zoneA)
	r.instance(string(machine))
	for range 5 {
		r.must(r.attach(r.disk(zoneA), machine))
	}
	if reads, attaches := r.Count("DescribeInstances").Calls, r.Count(opAttach).Calls; reads != 1 || attaches != 5 {
		t.Errorf("one reading and 5 attaches took %d reads and %d calls to attach", reads, attaches)
	}
}

func TestAnOutdatedLayoutCostsOneRefusal(t *testing.T) {
	r := start(t)
	machine := r.machine(zoneA)
	r.must(r.attach(r.disk(zoneA), machine))
	cached, _ := r.p.layouts.Get(string(machine))

	// The layout and the holds leave only the name that the first disk has.
	outdated, taken := cached.(layout), r.instance(string(machine)).Devices
	for _, name := range deviceNames[0] {
		if name != taken[0] && name != taken[1] {
			outdated.disks = append(outdated.disks, mappedDevice{name: name})
		}
	}
	r.p.layouts.Add(string(machine), outdated)
	clear(r.p.devices.holds)

	r.must(r.attach(r.disk(zoneA), machine))
	if attaches, reads := r.Count(opAttach).Calls, r.Count("DescribeInstances").Calls; attaches != 3 || reads != 3 {
		t.Errorf("got %d calls to attach and %d reads, want one refusal that is followed by a read", attaches, reads)
	}
}
