package extender

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"moorage.dev/moorage/internal/config"
)

const (
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	// idleTimeout is longer than the scheduler's idle timeout. Otherwise the scheduler would sometimes send a request on a
	// connection that is closing.
	idleTimeout     = 5 * time.Minute
	shutdownTimeout = 10 * time.Second
)

func addHTTPServer(mgr manager.Manager, e *extender, settings config.ExtenderSettings) error {
	var secure *tls.Config
	if settings.CertDir != "" {
		watcher, err := certwatcher.New(filepath.Join(settings.CertDir, corev1.TLSCertKey),
			filepath.Join(settings.CertDir, corev1.TLSPrivateKeyKey))
		if err != nil {
			return fmt.Errorf("--extender-cert-dir: %w", err)
		}
		secure, err = tlsConfig(watcher, settings.ClientCA)
		if err != nil {
			return err
		}
		if err := mgr.Add(watcher); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", settings.Address)
	if err != nil {
		return fmt.Errorf("--extender-bind-address: %w", err)
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	log := mgr.GetLogger().WithName("extender")
	return mgr.Add(&manager.Server{
		Name: "extender", Listener: listener, ShutdownTimeout: new(shutdownTimeout),
		Server: &http.Server{
			Handler:           e.handler(settings.BindNeedsCertificate()),
			BaseContext:       func(net.Listener) context.Context { return logr.NewContext(context.Background(), log) },
			ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
			ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout,
			IdleTimeout: idleTimeout,
		},
	})
}

// tlsConfig rereads the client CA for each connection, so that the CA can be rotated. A scheduler opens few
// connections.
func tlsConfig(watcher *certwatcher.CertWatcher, clientCA string) (*tls.Config, error) {
	forClient := func(*tls.ClientHelloInfo) (*tls.Config, error) {
		secure := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: watcher.GetCertificate}
		if clientCA == "" {
			return secure, nil
		}
		text, err := os.ReadFile(clientCA)
		if err != nil {
			return nil, fmt.Errorf("--extender-client-ca: %w", err)
		}
		secure.ClientAuth, secure.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		text = bytes.TrimPrefix(text, []byte("\uFEFF")) // An editor may add a byte-order mark.
		added := secure.ClientCAs.AppendCertsFromPEM(text)
		if !added {
			return nil, fmt.Errorf("--extender-client-ca: %q holds no PEM certificate", clientCA)
		}
		return secure, nil
	}
	_, err := forClient(nil)
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: forClient}, err
}
