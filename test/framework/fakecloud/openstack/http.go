package openstack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// Service is one of the APIs.
type Service string

// The services, by their names in the microversion header.
const (
	Keystone Service = "identity"
	Nova     Service = "compute"
	Cinder   Service = "volume"
)

// maxMinor holds the highest microversions of the OpenStack Zed release.
var maxMinor = map[Service]int{Nova: 93, Cinder: 70}

// object is a JSON object.
type object = map[string]any

type reply struct {
	status int
	body   object
}

var faultNames = map[int]string{
	400: "badRequest", 403: "forbidden", 404: "itemNotFound", 409: "conflictingRequest", 413: "overLimit",
	429: "overLimit",
}

func refuse(status int, format string, args ...any) reply {
	name := cmp.Or(faultNames[status], "computeFault")
	return reply{status, object{name: object{"code": status, "message": fmt.Sprintf(format, args...)}}}
}

// request is a call that has passed the token, version and fault checks.
type request struct {
	*http.Request
	call  fakecloud.Call
	minor int
	body  struct {
		Volume           *volumeRequest
		VolumeAttachment *struct{ VolumeID string }
		Metadata         map[string]string
		Stop             json.RawMessage `json:"os-stop"`
	}
	// stall, if not nil, is a channel that must close before the operation can finish.
	stall    <-chan struct{}
	failLate bool
}

// route serves one pattern. The handler runs under the lock.
func (c *Cloud) route(
	mux *http.ServeMux, service Service, pattern string, op fakecloud.Op, handle func(*request) reply,
) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
		c.mu.Lock()
		w.Header().Set("Date", time.Now().Add(c.settings.ClockAhead).UTC().Format(http.TimeFormat))
		c.mu.Unlock()
		r := &request{
			Request: raw, call: fakecloud.Call{Op: op, Disk: raw.PathValue("volume"), Instance: raw.PathValue("server")},
		}
		if refusal, ok := c.admit(service, r); !ok {
			send(w, refusal)
			return
		}
		isRead := r.Method == http.MethodGet
		if !isRead {
			c.tellObservers(r.call)
		}

		effect, lifted := c.Take(r.call)
		switch {
		case effect == fakecloud.Throttle:
			w.Header().Set("Retry-After", "1")
			send(w, refuse(http.StatusTooManyRequests, "This request was rate-limited."))
			return
		case effect == fakecloud.Deny:
			send(w, refuse(http.StatusForbidden, "Policy doesn't allow %s to be performed.", op))
			return
		case effect == fakecloud.Crash:
			send(w, refuse(http.StatusInternalServerError, "Unexpected API Error."))
			return
		case effect == fakecloud.Stall && isRead:
			select {
			case <-lifted:
			case <-r.Context().Done():
			case <-c.closed:
			}
		case effect == fakecloud.Stall:
			r.stall = lifted
		}
		r.failLate = effect == fakecloud.FailLate

		c.mu.Lock()
		answer := handle(r)
		c.mu.Unlock()
		if effect == fakecloud.LoseReply {
			panic(http.ErrAbortHandler)
		}
		send(w, answer)
	})
}

// admit checks the token and the microversion, and reads the body.
func (c *Cloud) admit(service Service, r *request) (refusal reply, ok bool) {
	tokenValid := c.countAndCheckToken(service, r.Header.Get("X-Auth-Token"))
	if !tokenValid {
		return unauthorized, false
	}
	if version, ok := strings.CutPrefix(r.Header.Get("OpenStack-API-Version"), string(service)+" "); ok {
		_, minor, _ := strings.Cut(version, ".")
		var err error
		r.minor, err = strconv.Atoi(minor)
		if err != nil || r.minor > maxMinor[service] {
			return refuse(http.StatusNotAcceptable, "Version %s is not supported by the API.", version), false
		}
	}
	if r.Method != http.MethodPost {
		return reply{}, true
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&r.body); {
	case err == nil && r.call.Op == fakecloud.Create && r.body.Volume != nil:
		r.call.Disk = r.body.Volume.Name
	case err == nil && r.call.Op == fakecloud.Attach && r.body.VolumeAttachment != nil:
		r.call.Disk = r.body.VolumeAttachment.VolumeID
	case err == nil && r.call.Op == fakecloud.Stop && r.body.Stop != nil:
	case err == nil && r.call.Op == fakecloud.Tag && r.body.Metadata != nil:
	default:
		return refuse(http.StatusBadRequest, "Invalid input for the request body: %v", err), false
	}
	return reply{}, true
}

func (c *Cloud) tellObservers(call fakecloud.Call) {
	c.mu.Lock()
	observers := slices.Clone(c.observers)
	c.mu.Unlock()
	for _, observe := range observers {
		observe(call)
	}
}

func send(w http.ResponseWriter, r reply) {
	w.Header().Set("X-Openstack-Request-Id", "req-"+uuid.NewString())
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.status)
	if r.body != nil {
		_ = json.NewEncoder(w).Encode(r.body)
	}
}

// page answers a list request with one page: newest first, starting after the marker.
func (c *Cloud) page(r *request, key string, oldestFirst []object) reply {
	return c.pageBy(r, key, "id", key+"_links", oldestFirst)
}

func (c *Cloud) pageBy(r *request, key, idKey, linksKey string, oldestFirst []object) reply {
	rows := append([]object{}, oldestFirst...)
	slices.Reverse(rows)
	query := r.URL.Query()
	if marker := query.Get("marker"); marker != "" {
		i := slices.IndexFunc(rows, func(row object) bool { return row[idKey] == marker })
		if i < 0 {
			return refuse(http.StatusBadRequest, "marker [%s] not found", marker)
		}
		rows = rows[i+1:]
	}
	body := object{key: rows}
	if size := c.settings.PageSize; len(rows) >= size {
		query.Set("marker", rows[size-1][idKey].(string))
		// The link points to a path that is not served. A real service does this when it is behind a proxy that it has not
		// been configured for.
		next := c.api.URL + "/behind-the-proxy" + r.URL.Path + "?" + query.Encode()
		body = object{key: rows[:size], linksKey: []object{{"rel": "next", "href": next}}}
	}
	return reply{http.StatusOK, body}
}
