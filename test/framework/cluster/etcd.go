package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

func (c *Cluster) etcdDir() string { return filepath.Join(c.Dir, "etcd") }

func (c *Cluster) startEtcd(ctx context.Context) (url string, err error) {
	clients, err := process.FreeAddress()
	if err != nil {
		return "", err
	}
	peers, err := process.FreeAddress()
	if err != nil {
		return "", err
	}
	url, peerURL := "http://"+clients, "http://"+peers
	c.etcdArgs = []string{
		"--data-dir=" + c.etcdDir(), "--unsafe-no-fsync", "--log-level=error",
		"--listen-client-urls=" + url, "--advertise-client-urls=" + url,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=default=" + peerURL,
		"--watch-progress-notify-interval=5s",
	}
	return url, c.serveEtcd(ctx, url)
}

func (c *Cluster) serveEtcd(ctx context.Context, url string) error {
	program, err := tools.Etcd(ctx)
	if err != nil {
		return err
	}
	c.etcd, err = c.run(program, c.etcdArgs...)
	if err != nil {
		return err
	}
	return c.etcd.WaitReady(ctx, process.Answers(http.DefaultClient, url+"/health"))
}

// BackUpEtcd copies etcd's data, and returns a function that restores the copy. The backup and the restore both restart
// etcd and the API server.
func (c *Cluster) BackUpEtcd(ctx context.Context) (restore func() error, err error) {
	return func() error { return c.restoreEtcd(ctx, false) }, c.copyEtcd(ctx)
}

// BackUpEtcdToBump is like BackUpEtcd, but etcd's revision does not decrease at the restore. It has the effect of
// etcdutl's --bump-revision and --mark-compacted: objects keep their versions, and no watch can be resumed.
func (c *Cluster) BackUpEtcdToBump(ctx context.Context) (restore func() error, err error) {
	return func() error { return c.restoreEtcd(ctx, true) }, c.copyEtcd(ctx)
}

func (c *Cluster) copyEtcd(ctx context.Context) error {
	copyData := func() error { return os.CopyFS(c.etcdDir()+"-backup", os.DirFS(c.etcdDir())) }
	if err := c.withEtcdStopped(ctx, copyData); err != nil {
		return err
	}
	return c.serveAPI(ctx)
}

func (c *Cluster) restoreEtcd(ctx context.Context, bump bool) error {
	c.apiServer.Kill()
	last, err := c.advanceEtcd(ctx)
	if err != nil {
		return err
	}
	err = c.withEtcdStopped(ctx, func() error {
		return errors.Join(os.RemoveAll(c.etcdDir()), os.Rename(c.etcdDir()+"-backup", c.etcdDir()))
	})
	if err == nil && bump {
		err = c.bumpEtcd(ctx, last)
	}
	if err != nil {
		return err
	}
	return c.serveAPI(ctx)
}

func (c *Cluster) bumpEtcd(ctx context.Context, past int64) (err error) {
	var revision int64
	for revision <= past+1 {
		revision, err = c.advanceEtcd(ctx)
		if err != nil {
			return err
		}
	}
	_, err = c.callEtcd(ctx, "compaction", fmt.Sprintf(`{"revision": %d}`, revision))
	return err
}

// advanceEtcd writes a key that Kubernetes does not read, and returns the new revision.
func (c *Cluster) advanceEtcd(ctx context.Context) (int64, error) {
	return c.callEtcd(ctx, "put", fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString([]byte("bump"))))
}

func (c *Cluster) callEtcd(ctx context.Context, method, body string) (revision int64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.EtcdURL+"/v3/kv/"+method, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("etcd answered %s with %s", method, response.Status)
	}
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer.Header.Revision, err
}

// withEtcdStopped stops the API server and etcd, calls do, and restarts etcd. It leaves the API server stopped.
func (c *Cluster) withEtcdStopped(ctx context.Context, do func() error) error {
	c.apiServer.Kill()
	_ = c.etcd.Stop(time.Minute) // etcd writes all its data and then ends with a signal, which Stop calls an error.
	return errors.Join(do(), c.serveEtcd(ctx, c.EtcdURL))
}
