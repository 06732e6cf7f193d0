// Package doctor implements "moorage doctor". It checks whether a cluster is ready for Moorage's settings, before or
// after Moorage is installed.
package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/records/published"
)

var oldestKubernetes = version.MajorMinor(1, 31)

// options say what to check.
type options struct {
	Config *rest.Config
	// Namespace is Moorage's own.
	Namespace string
	// Plan applies the user's flags to the installed Moorage's settings, or to the defaults, and validates the result.
	Plan func(*config.Run) error
	// Probe allows writes: a volume without storage, dry runs, and a small disk. Each is removed again.
	Probe bool
}

type checker struct {
	options
	report
	api *cache.API
	// settings are the settings to check for. installed are the settings that a running Moorage has published, or nil.
	settings, installed *config.Run
	server              *version.Version
	// deployments is nil if the Deployments cannot be listed.
	deployments []appsv1.Deployment
}

// checkCluster runs every check. It returns an error only if the checks cannot run at all.
func checkCluster(ctx context.Context, given options) (*report, error) {
	v := &checker{options: given}
	if err := v.loadCluster(ctx); err != nil {
		return nil, err
	}
	v.Add("settings", checklist.OK, "", "checking for --mode=%s --duties=%s --cloud=%s",
		v.settings.Mode, config.Join(v.settings.Duties), v.settings.Cloud)
	if v.server.LessThan(oldestKubernetes) {
		v.Add("Kubernetes", checklist.Failure, "Upgrade the cluster", "version %s is older than %s",
			v.server, oldestKubernetes)
	}
	v.checkPlatform()
	v.checkStockControllers(ctx)
	v.checkStorage()
	controller := v.findController()
	if controller != nil {
		v.Values = controller.values(v.settings.ClusterID)
	}
	if v.settings.Cloud != config.NoCloud {
		v.checkSidecars(ctx, controller)
		v.checkNodePlugins()
		v.checkZones()
		v.checkCredentials(ctx)
	} else if controller != nil {
		v.checkSidecarsExist(controller)
	}
	v.checkUndelete(ctx)
	v.checkGrow(ctx, controller)
	v.checkReplicas(ctx)
	v.checkVacantLeases(ctx)
	if v.installed != nil {
		v.checkLeader(ctx)
		v.checkWebhook(ctx)
		v.checkScrub(ctx)
		v.checkSchedulerSkew()
	}
	return &v.report, ctx.Err()
}

func (v *checker) loadCluster(ctx context.Context) error {
	server, err := discovery.NewDiscoveryClientForConfig(v.Config)
	if err != nil {
		return err
	}
	info, err := server.ServerVersion()
	if err != nil {
		return err
	}
	var unparsed error
	v.server, unparsed = version.ParseGeneric(info.GitVersion)
	v.api, err = cache.Connect(v.Config, v.Namespace)
	if errors.Join(err, unparsed) != nil {
		return errors.Join(err, unparsed)
	}
	if err := v.api.CatchUp(ctx); err != nil {
		return err
	}
	v.Platform = v.recognizePlatform(ctx, info.GitVersion)
	var deployments appsv1.DeploymentList
	listed := v.warnOnError("workloads", v.api.Client.List(ctx, &deployments))
	if listed {
		v.deployments = append([]appsv1.Deployment{}, deployments.Items...)
	}

	v.settings = config.Defaults(v.Namespace)
	if stored := v.api.ConfigMaps.Get(v.Namespace, published.ConfigMapName); stored != nil {
		v.installed, err = published.Decode(v.Namespace, stored.Data[published.Key])
		if err != nil {
			return err
		}
		v.settings = new(*v.installed)
	}
	return v.Plan(v.settings)
}

// warnOnError adds a "not checked" warning if a request failed. It reports whether the request succeeded.
func (v *checker) warnOnError(topic string, err error) (succeeded bool) {
	if err != nil {
		v.Add(topic, checklist.Warning, "Run this as a user who may read that", "not checked: %v", err)
	}
	return err == nil
}

func (v *checker) readLeaseHolder(ctx context.Context, topic, namespace, name string) (holder string, known bool) {
	held := &coordinationv1.Lease{}
	err := v.api.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, held)
	known = v.warnOnError(topic, client.IgnoreNotFound(err))
	return lease.Holder(held, time.Now()), known
}

// namesWhere returns the names of the objects that match.
func namesWhere[T cache.Object](objects []T, matches func(T) bool) []string {
	var names []string
	for _, obj := range objects {
		if matches(obj) {
			names = append(names, obj.GetName())
		}
	}
	slices.Sort(names)
	return names
}
