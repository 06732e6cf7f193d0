// Package run implements "moorage run", which runs the webhook, the extender and the reconciler.
package run

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/extender"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler"
	"moorage.dev/moorage/webhook"
)

// Command returns the "moorage run" command.
func Command() *cobra.Command {
	settings := &config.Run{}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the webhook, the extender and the reconciler",
		Example: `  # Beside the stock controllers, with no cloud:
  moorage run

  # In place of them, on AWS:
  moorage run --mode=replace --cloud=aws --cluster-id=prod --duties=bind,recycle,provision,attach`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if problems := settings.Check(); len(problems) > 0 {
				return newFlagsError(problems)
			}
			return run(cmd.Context(), settings)
		},
	}
	settings.AddFlags(cmd.Flags())
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return newFlagsError([]error{err}) })
	return cmd
}

func newFlagsError(problems []error) error {
	lines := strings.ReplaceAll(errors.Join(problems...).Error(), "\n", "\n  ")
	return fmt.Errorf("wrong flags (see moorage run --help):\n  %s", lines)
}

// gcPercent replaces Go's default of 100. Most of the heap is the cache, so the default would nearly double the memory.
const gcPercent = 30

func run(ctx context.Context, settings *config.Run) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	stderr := output.JSONWriter{Out: os.Stderr}
	logger := logr.FromSlogHandler(slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: settings.LogLevel}))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	ctx = logr.NewContext(ctx, logger)

	restConfig, err := connection.ForKubeconfig(settings.Kubeconfig).RESTConfig()
	if err != nil {
		return err
	}
	// Each write to a PV with policy Recycle returns the same deprecation warning, so log each warning only once.
	restConfig.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})
	metrics.Registry.MustRegister(
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(collectors.MetricsGC)),
	)
	mgr, err := manager.New(restConfig, manager.Options{
		Logger:                 logger,
		BaseContext:            func() context.Context { return context.WithoutCancel(ctx) },
		Metrics:                metricsserver.Options{BindAddress: settings.MetricsAddress},
		HealthProbeBindAddress: settings.HealthAddress,
	})
	if err != nil {
		return err
	}
	configMapNamespace := ""
	if settings.Runs(config.Reconciler) {
		configMapNamespace = settings.Namespace
	}
	api, err := cache.Connect(restConfig, configMapNamespace)
	if err != nil {
		return err
	}
	err = errors.Join(
		mgr.Add(api),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("caches", api.Ready),
	)
	if err != nil {
		return err
	}
	if settings.Runs(config.Reconciler) || settings.Runs(config.Webhook) {
		if err := api.EnsureNamespace(ctx, settings.Namespace); err != nil {
			return err
		}
	}
	if err := setUpComponents(ctx, mgr, api, settings); err != nil {
		return err
	}
	logger.Info("starting", "version", buildinfo.Version(), "mode", settings.Mode, "duties", settings.Duties,
		"cloud", settings.Cloud, "components", settings.Components)
	return mgr.Start(ctx)
}

func setUpComponents(ctx context.Context, mgr manager.Manager, api *cache.API, settings *config.Run) error {
	if settings.Runs(config.Webhook) {
		if err := webhook.Setup(mgr, webhook.Options{Settings: settings, API: api}); err != nil {
			return err
		}
	}
	if settings.Runs(config.Extender) {
		if err := extender.Setup(mgr, extender.Options{Settings: settings, API: api}); err != nil {
			return err
		}
	}
	if settings.Runs(config.Reconciler) {
		provider, err := providers.Connect(ctx, settings)
		if err != nil {
			return err
		}
		if err := reconciler.Setup(mgr, reconciler.Options{Settings: settings, API: api, Cloud: provider}); err != nil {
			return err
		}
	}
	return nil
}
