// Package doctor is moorage doctor. It checks whether a cluster is ready for Moorage's settings, before it is installed
// or after.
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
	// Plan lays the user's flags over the settings of an installed Moorage, or over the defaults, and checks them.
	Plan func(*config.Run) error
	// Probe allows writes: a volume without storage, a dry run of a claim, and a small disk. Each is removed again.
	Probe bool
}

type checker struct {
	options
	report
	api *cache.API
	// settings are those to check for, and installed those that a Moorage has published, or nil.
	settings, installed *config.Run
	server              *version.Version
	// deployments are nil if they cannot be listed.
	deployments []appsv1.Deployment
}

// check returns an error only if it cannot look at all.
func check(ctx context.Context, given options) (*report, error) {
	v := &checker{options: given}
	if err := v.load(ctx); err != nil {
		return nil, err
	}
	v.Add("settings", checklist.OK, "", "checking for --mode=%s --duties=%s --cloud=%s",
		v.settings.Mode, config.Join(v.settings.Duties), v.settings.Cloud)
	if v.server.LessThan(oldestKubernetes) {
		v.Add("Kubernetes", checklist.Failure, "Upgrade the cluster", "version %s is older than %s",
			v.server, oldestKubernetes)
	}
	v.stockControllers(ctx)
	v.storage()
	controller := v.findController()
	if controller != nil {
		v.Values = controller.values(v.settings.ClusterID)
	}
	if v.settings.Cloud != config.NoCloud {
		v.sidecars(ctx, controller)
		v.nodePlugins()
		v.zones()
		v.credentials(ctx)
	} else if controller != nil {
		v.sidecarsAreThere(controller)
	}
	v.replicas(ctx)
	v.vacancies(ctx)
	if v.installed != nil {
		v.leader(ctx)
		v.webhook(ctx)
		v.schedulerSkew()
	}
	return &v.report, ctx.Err()
}

func (v *checker) load(ctx context.Context) error {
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
	var deployments appsv1.DeploymentList
	if v.read("workloads", v.api.Client.List(ctx, &deployments)) {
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

// read reports whether a read worked, and otherwise says what goes unchecked.
func (v *checker) read(topic string, err error) bool {
	if err != nil {
		v.Add(topic, checklist.Warning, "Run this as a user who may read that", "not checked: %v", err)
	}
	return err == nil
}

func (v *checker) holder(ctx context.Context, topic, namespace, name string) (holder string, known bool) {
	held := &coordinationv1.Lease{}
	known = v.read(topic,
		client.IgnoreNotFound(v.api.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, held)))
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
