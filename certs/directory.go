package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"moorage.dev/moorage/certs/internal/pki"
	"moorage.dev/moorage/internal/follow"
)

// caInterval is how often ca.crt is read. The watcher covers only the certificate and its key.
const caInterval = 10 * time.Second

// directory serves files that another program renews. While the files cannot be read, the last good
// certificate is served.
type directory struct {
	source  *Source
	caPath  string
	watcher *certwatcher.CertWatcher
}

func newDirectory(source *Source, path string) (*directory, error) {
	watcher, err := certwatcher.New(filepath.Join(path, pki.ServingCert), filepath.Join(path, pki.ServingKey))
	if err != nil {
		return nil, fmt.Errorf("reading %s and %s in %q: %w", pki.ServingCert, pki.ServingKey, path, err)
	}
	d := &directory{source: source, caPath: filepath.Join(path, pki.CACert), watcher: watcher}
	return d, d.loadFiles()
}

func (d *directory) run(ctx context.Context) {
	loop := follow.NewLoop()
	d.watcher.RegisterCallback(func(tls.Certificate) { loop.Wake() })
	loop.Run(ctx, func(context.Context) (time.Duration, error) { return caInterval, d.loadFiles() })
}

// chooseBundle adds this replica's CAs only if the registered caBundle would reject its certificate. It never removes a
// valid CA, because each replica's files change at a different time.
func (d *directory) chooseBundle(_ context.Context, registered []byte) ([]byte, error) {
	if d.source.Verify(registered) == nil {
		return registered, nil
	}
	cas := slices.Concat(d.source.current.Load().Trusted, pki.ParseCerts(registered))
	merged := pki.EncodeCerts(pki.Current(cas, time.Now()))
	if helps := d.source.Verify(merged) == nil; helps {
		return merged, nil
	}
	return registered, nil
}

// loadFiles gives the Source the watcher's certificate, and the CAs in ca.crt if that file exists.
func (d *directory) loadFiles() error {
	cert, _ := d.watcher.GetCertificate(nil) // It never fails.
	pair, err := pki.PairOf(*cert)
	if err != nil {
		return fmt.Errorf("parsing %s: %w", pki.ServingCert, err)
	}
	ca, err := os.ReadFile(d.caPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.source.setCurrent(pki.Set{Serving: pair, Trusted: pki.ParseCerts(ca)})
	return nil
}
