// Package webhook refuses claims, pods and StorageClasses that can never work, and warns about those that
// may not work. It records what it resolved, such as a claim's class, in annotations. It fails open, and no
// safety promise depends on it.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"moorage.dev/moorage/certs"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/webhook/internal/admit"
	"moorage.dev/moorage/webhook/internal/register"
	"moorage.dev/moorage/webhook/internal/rule"
	"moorage.dev/moorage/webhook/internal/scheduler"
)

const (
	secretName = config.CertificateSecret
	// requestTimeout is much longer than the API server waits for a webhook.
	requestTimeout = 10 * time.Second
	// idleTimeout is longer than the API server's, so that no review is sent on a connection that is being closed.
	idleTimeout = 2 * time.Minute
)

// Options are what the webhook needs from the process around it.
type Options struct {
	Settings *config.Run
	API      *cache.API
}

// Setup adds the webhook, its certificate, its registration and its readiness check to a manager.
func Setup(mgr manager.Manager, options Options) error {
	settings, log := options.Settings, mgr.GetLogger().WithName("webhook")
	if settings.Webhook.Address == config.Off {
		return nil
	}
	clients, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	source, err := certs.Setup(mgr, certs.Options{
		Host: settings.Webhook.Host, Dir: settings.Webhook.CertDir, Namespace: settings.Namespace, Secret: secretName,
		Lifetime: settings.Webhook.CertLifetime, CALifetime: settings.Webhook.CALifetime,
	})
	if err != nil {
		return fmt.Errorf("the webhook's certificate: %w", err)
	}
	listener, err := net.Listen("tcp", settings.Webhook.Address)
	if err != nil {
		return fmt.Errorf("--webhook-bind-address: %w", err)
	}

	registrar, second := register.New(settings, clients, source), scheduler.New(settings.Webhook.Scheduler)
	handler := admit.New(admit.Options{
		Rules:        rule.Rules{Cluster: options.API.Cluster, Settings: settings, Scheduler: second.Available},
		Read:         options.API.Read,
		Enforce:      settings.Webhook.Admission == config.Enforce,
		Authenticate: registrar.Authenticate,
		Answer:       registrar.Answer,
		Log:          log,
		ReadStatefulSet: func(ctx context.Context, name types.NamespacedName) (*appsv1.StatefulSet, error) {
			set := &appsv1.StatefulSet{}
			return set, options.API.Client.Get(ctx, name, set)
		},
	})
	server := &manager.Server{
		Name: "webhook",
		Listener: tls.NewListener(listener,
			&tls.Config{GetCertificate: source.GetCertificate, MinVersion: tls.VersionTLS12}),
		ShutdownTimeout: new(requestTimeout),
		Server: &http.Server{
			Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
			ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
		},
	}
	background := func(run func(context.Context)) error {
		return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			run(logr.NewContext(ctx, log))
			return nil
		}))
	}
	return errors.Join(
		mgr.Add(server),
		mgr.AddReadyzCheck("webhook", registrar.Ready),
		background(registrar.Run),
		background(func(ctx context.Context) {
			second.Watch(ctx, clients.CoordinationV1().RESTClient(), settings.Namespace)
		}),
	)
}
