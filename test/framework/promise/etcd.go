package promise

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// change is one write to etcd.
type change struct {
	objectName
	revision int64
	// object is nil for a resource that the watcher does not check. For a delete, it is the object's last version.
	object                   runtime.Object
	created, deleted, byTest bool
}

// resources maps the directories under /registry to the resources that they store.
var resources = map[string]string{
	"persistentvolumes": "persistentvolumes", "persistentvolumeclaims": "persistentvolumeclaims", "pods": "pods",
	"minions": "nodes", "volumeattachments": "volumeattachments", "configmaps": "configmaps",
}

// These are the parts of etcd's JSON gateway that are used here.
type (
	keyValue struct {
		Key, Value []byte
		Revision   int64 `json:"mod_revision,string"`
		Version    int64 `json:"version,string"`
	}
	event struct {
		Type     string
		Current  keyValue `json:"kv"`
		Previous keyValue `json:"prev_kv"`
	}
	watchReply struct {
		Result struct {
			Canceled bool
			Events   []event
		}
		Error json.RawMessage
	}
)

var etcdClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}

// watchEtcd calls apply for every change in etcd, starting at the first revision. It returns only with an error.
func watchEtcd(ctx context.Context, url string, apply func(change)) error {
	const allKeys = `{"create_request": {"key": "AA==", "range_end": "AA==", "start_revision": 1, "prev_kv": true}}`
	body, err := post(ctx, url+"/v3/watch", allKeys)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var reply watchReply
		if err := decoder.Decode(&reply); err != nil {
			return err
		}
		if reply.Error != nil || reply.Result.Canceled {
			return fmt.Errorf("etcd ended the watch: %s", reply.Error)
		}
		for _, e := range reply.Result.Events {
			c, err := e.change()
			if err != nil {
				return fmt.Errorf("decoding %s: %w", e.Current.Key, err)
			}
			apply(c)
		}
	}
}

func (e event) change() (c change, err error) {
	c = change{revision: e.Current.Revision, created: e.Current.Version == 1, deleted: e.Type == "DELETE"}
	path := strings.Split(strings.TrimPrefix(string(e.Current.Key), "/registry/"), "/")
	c.resource, c.name = resources[path[0]], path[len(path)-1]
	if c.resource == "" {
		return c, nil
	}
	stored := e.Current.Value
	if c.deleted {
		stored = e.Previous.Value
	}
	c.object, _, err = scheme.Codecs.UniversalDeserializer().Decode(stored, nil, nil)
	return c, err
}

func currentRevision(ctx context.Context, url string) (int64, error) {
	body, err := post(ctx, url+"/v3/kv/range", `{"key": "AA=="}`)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	var reply struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		}
	}
	err = json.NewDecoder(body).Decode(&reply)
	return reply.Header.Revision, err
}

func post(ctx context.Context, url, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := etcdClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("POST %s: %s", url, response.Status)
	}
	return response.Body, nil
}
