package certs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"moorage.dev/moorage/certs/internal/pki"
	"moorage.dev/moorage/internal/follow"
)

const (
	// The kubelet takes up to a minute to update a mounted Secret, so looking is as good as being told.
	reloadInterval = time.Second
	// maxFileSize is the size of the largest Secret.
	maxFileSize = 1 << 20
)

// directory serves files that somebody else renews. While they cannot be read, the last good certificate stays.
type directory struct {
	source *Source
	path   string
}

func (d *directory) run(ctx context.Context) {
	follow.Loop(ctx, nil, func(context.Context) (time.Duration, error) { return reloadInterval, d.load() })
}

// bundle only ever adds, and only when the certificate would be refused: each replica's files change at a time of their own.
func (d *directory) bundle(_ context.Context, registered []byte) ([]byte, error) {
	if d.source.Verify(registered) == nil {
		return registered, nil
	}
	merged := pki.EncodeCerts(pki.Current(slices.Concat(d.source.current.Load().Trusted, pki.ParseCerts(registered)), time.Now()))
	if helps := d.source.Verify(merged) == nil; helps {
		return merged, nil
	}
	return registered, nil
}

func (d *directory) load() error {
	cert, certErr := d.read(pki.ServingCert)
	key, keyErr := d.read(pki.ServingKey)
	ca, caErr := d.read(pki.CACert)
	if errors.Is(caErr, fs.ErrNotExist) {
		caErr = nil
	}
	if err := errors.Join(certErr, keyErr, caErr); err != nil {
		return fmt.Errorf("reading the certificate directory: %w", err)
	}
	pair, err := pki.ParsePair(cert, key)
	if err != nil {
		return fmt.Errorf("%s and %s in %q are not a PEM certificate and its key: %w", pki.ServingCert, pki.ServingKey, d.path, err)
	}
	d.source.serve(pki.Set{Serving: pair, Trusted: pki.ParseCerts(ca)})
	return nil
}

func (d *directory) read(name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(d.path, name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%q is larger than %d bytes", file.Name(), maxFileSize)
	}
	return text, err
}
