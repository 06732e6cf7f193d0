package cluster

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"moorage.dev/moorage/test/process"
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
	if c.etcd, err = c.run(program, c.etcdArgs...); err != nil {
		return err
	}
	return c.etcd.WaitReady(ctx, process.Answers(http.DefaultClient, url+"/health"))
}

// BackUpEtcd copies etcd's data, and returns the function that puts the copy back. Both restart etcd and the API server.
func (c *Cluster) BackUpEtcd(ctx context.Context) (restore func() error, err error) {
	backup := c.etcdDir() + "-backup"
	restore = func() error {
		return c.withEtcdStopped(ctx, func() error { return errors.Join(os.RemoveAll(c.etcdDir()), os.Rename(backup, c.etcdDir())) })
	}
	return restore, c.withEtcdStopped(ctx, func() error { return os.CopyFS(backup, os.DirFS(c.etcdDir())) })
}

func (c *Cluster) withEtcdStopped(ctx context.Context, do func() error) error {
	c.apiServer.Kill()
	_ = c.etcd.Stop(time.Minute) // It ends by its own signal, once it has written all.
	if err := errors.Join(do(), c.serveEtcd(ctx, c.EtcdURL)); err != nil {
		return err
	}
	return c.serveAPI(ctx)
}
