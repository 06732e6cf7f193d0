package ec2

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"moorage.dev/moorage/test/framework/fakecloud"
)

type request struct {
	url.Values
	effect fakecloud.Effect
	lifted <-chan struct{}
}

// list returns the values of prefix.1, prefix.2 and so on.
func (r *request) list(prefix string) (values []string) {
	for i := 1; r.Has(prefix + "." + strconv.Itoa(i)); i++ {
		values = append(values, r.Get(prefix+"."+strconv.Itoa(i)))
	}
	return values
}

func (r *request) number(key string) int {
	n, _ := strconv.Atoi(r.Get(key)) // The SDK sends only valid numbers. Zero means that the key is absent.
	return n
}

func (r *request) filters() map[string][]string {
	filters := map[string][]string{}
	for i := 1; r.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		filters[r.Get(fmt.Sprintf("Filter.%d.Name", i))] = r.list(fmt.Sprintf("Filter.%d.Value", i))
	}
	return filters
}

func (r *request) tags() map[string]string { return r.tagsUnder("TagSpecification.1.Tag") }

func (r *request) tagsUnder(prefix string) map[string]string {
	tags := map[string]string{}
	for i := 1; r.Has(fmt.Sprintf("%s.%d.Key", prefix, i)); i++ {
		tag := fmt.Sprintf("%s.%d.", prefix, i)
		tags[r.Get(tag+"Key")] = r.Get(tag + "Value")
	}
	return tags
}

// calls returns the calls to match against faults. A read counts as one call for each object that it names.
func (r *request) calls(op fakecloud.Op) []fakecloud.Call {
	calls := []fakecloud.Call{{Op: op, Disk: r.Get("VolumeId"), Instance: r.Get("InstanceId")}}
	if op == fakecloud.Stop {
		calls[0].Instance = r.Get("InstanceId.1")
	}
	if op == fakecloud.Create {
		calls[0].Disk = r.tags()[nameTag]
	}
	for _, id := range append(r.list("VolumeId"), r.filters()["volume-id"]...) {
		calls = append(calls, fakecloud.Call{Op: op, Disk: id})
	}
	for _, id := range append(r.list("InstanceId"), r.filters()["instance-id"]...) {
		calls = append(calls, fakecloud.Call{Op: op, Instance: id})
	}
	return calls
}

func (r *request) dryRun() bool { return r.Get("DryRun") == "true" }

// Parameters are the parameters of a request. Each tag is stored under "Tag:" plus its key, so that the order of tags
// does not matter.
type Parameters map[string]string

func (r *request) parameters() Parameters {
	all := Parameters{}
	for name := range r.Values {
		if !strings.HasPrefix(name, "TagSpecification.1.Tag.") {
			all[name] = r.Get(name)
		}
	}
	for key, value := range r.tags() {
		all["Tag:"+key] = value
	}
	return all
}
