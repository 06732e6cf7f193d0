// Package config holds the settings of moorage run: their flags, their defaults and their checks.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/volume"
)

// Off is the address that turns a server off.
const Off = "0"

// Run holds all the settings of moorage run.
type Run struct {
	Mode       Mode
	Duties     []Duty
	Components []Component

	Cloud       Cloud
	ClusterID   string
	CloudConfig []string
	ZoneMap     volume.ZoneMap

	Kubeconfig            string
	Namespace             string
	SidecarLeaseNamespace string
	// AttacherLeaseNamespace is "" if the attacher's Lease is in SidecarLeaseNamespace.
	AttacherLeaseNamespace string
	// IgnoreOtherSidecarLeases says that a sidecar's Lease in any other namespace does not stop a duty.
	IgnoreOtherSidecarLeases bool
	LeaderElect              bool
	ForceDetachAfter         time.Duration
	StuckAfter               time.Duration

	MetricsAddress string
	HealthAddress  string
	LogLevel       slog.Level

	// The settings of each duty and component follow. Each type is defined in its own file.
	Recycling Recycling
	Attacher  Attacher
	Webhook   WebhookSettings
	Extender  ExtenderSettings
	Failover  FailoverSettings
	Provision Provisioning
	Fence     Fencing
	Undelete  Undeleting
	Grow      Growing
	Timers    Timers

	zoneEntries []string
}

// part is the settings of one component or duty.
type part interface {
	addFlags(flags *pflag.FlagSet)
	// check returns all errors in the settings. Each error names its flag.
	check(run *Run) []error
}

func (r *Run) parts() []part {
	return []part{
		r,
		&r.Provision,
		&r.Recycling,
		&r.Attacher,
		&r.Webhook,
		&r.Extender,
		&r.Failover,
		&r.Fence,
		&r.Undelete,
		&r.Grow,
		&r.Timers,
	}
}

// AddFlags sets the defaults and declares the flags.
func (r *Run) AddFlags(flags *pflag.FlagSet) {
	for _, p := range r.parts() {
		p.addFlags(flags)
	}
}

// Check completes the settings once the flags are parsed, and returns everything that is wrong with them.
func (r *Run) Check() []error {
	var problems []error
	for _, p := range r.parts() {
		problems = append(problems, p.check(r)...)
	}
	return slices.DeleteFunc(problems, func(err error) bool { return err == nil })
}

// Does reports whether a duty is enabled. In replace mode, the bind duty is always enabled.
func (r *Run) Does(duty Duty) bool {
	return slices.Contains(r.Duties, duty) || duty == Bind && r.Mode == Replace
}

// SidecarLease returns the Lease that a driver's stock sidecar holds for the duty provision or attach.
func (r *Run) SidecarLease(duty Duty, driver cloud.Driver) types.NamespacedName {
	if duty == Attach {
		return types.NamespacedName{
			Namespace: cmp.Or(r.AttacherLeaseNamespace, r.SidecarLeaseNamespace), Name: lease.Attacher(driver),
		}
	}
	return types.NamespacedName{Namespace: r.SidecarLeaseNamespace, Name: lease.Provisioner(driver)}
}

// Runs reports whether a component runs in this process.
func (r *Run) Runs(component Component) bool { return slices.Contains(r.Components, component) }

func (r *Run) addFlags(flags *pflag.FlagSet) {
	r.Duties = []Duty{Bind, Recycle}
	r.Components = []Component{Webhook, Extender, Reconciler}
	flags.Var(OneOf(&r.Mode, Beside, Replace), "mode",
		"replace where kube-controller-manager's binder and attach-detach controllers are off")
	flags.Var(&choices[Duty]{values: &r.Duties, allowed: Duties}, "duties",
		"what the reconciler does, of "+join(Duties, ","))
	flags.Var(&choices[Component]{values: &r.Components, allowed: slices.Clone(r.Components)}, "components",
		"what runs in this process")

	flags.Var(OneOf(&r.Cloud, NoCloud, AWS, OpenStack), "cloud", "the cloud that holds the disks")
	flags.StringVar(&r.ClusterID, "cluster-id", "", "the cluster's name in the tags of its disks; required with a cloud")
	flags.StringArrayVar(&r.CloudConfig, "cloud-config", nil, "the stock Cinder driver's cloud.conf; repeatable, "+
		"and a later file wins (default: clouds.yaml, then OS_* variables)")
	flags.StringArrayVar(&r.zoneEntries, "zone-map", nil,
		"CINDER_ZONE=NOVA_ZONE[,NOVA_ZONE...], or =* for all: the nodes that reach a Cinder zone; repeatable")

	flags.StringVar(&r.Kubeconfig, "kubeconfig", "",
		"path of a kubeconfig (default: KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&r.Namespace, "namespace", "moorage-system",
		"where Moorage keeps its Lease, certificates and provisioning intents")
	flags.StringVar(&r.SidecarLeaseNamespace, "sidecar-lease-namespace", "kube-system",
		"where the stock provisioner and attacher keep their Leases")
	flags.StringVar(&r.AttacherLeaseNamespace, "attacher-lease-namespace", "",
		"where the stock attacher keeps its Lease, if not in --sidecar-lease-namespace")
	flags.BoolVar(&r.IgnoreOtherSidecarLeases, "ignore-other-sidecar-leases", false,
		"provision and attach even while a sidecar's Lease is held in another namespace; safe only if no sidecar runs there")
	flags.BoolVar(&r.LeaderElect, "leader-elect", true,
		"act only while holding Moorage's Lease; false is safe only for a single replica")
	DurationVar(flags, &r.StuckAfter, "stuck-after", DefaultStuckAfter,
		"how long a wait may last before the metric moorage_stuck counts it")
	r.ForceDetachAfter = 6 * time.Minute
	flags.Var((*durationOrNever)(&r.ForceDetachAfter), "force-detach-after",
		`how long a Node must be gone before its disks are taken from it, or "never"`)

	flags.StringVar(&r.MetricsAddress, "metrics-bind-address", ":8080", "where /metrics is served; 0 is off")
	flags.StringVar(&r.HealthAddress, "health-probe-bind-address", ":8081",
		"where /healthz and /readyz are served; 0 is off")
	flags.TextVar(&r.LogLevel, "log-level", slog.LevelInfo, "info, or debug to log every wait and read too")
}

func (r *Run) check(*Run) []error {
	r.ClusterID = strings.TrimSpace(r.ClusterID)
	problems := []error{
		checkNamespace("namespace", &r.Namespace),
		checkNamespace("sidecar-lease-namespace", &r.SidecarLeaseNamespace),
		checkAddress("metrics-bind-address", r.MetricsAddress),
		checkAddress("health-probe-bind-address", r.HealthAddress),
	}
	if r.AttacherLeaseNamespace != "" {
		problems = append(problems, checkNamespace("attacher-lease-namespace", &r.AttacherLeaseNamespace))
	}
	if len(r.Components) == 0 {
		problems = append(problems, errors.New("--components names nothing to run"))
	}
	if r.ForceDetachAfter <= 0 {
		problems = append(problems,
			fmt.Errorf("--force-detach-after must be positive or \"never\", not %s", r.ForceDetachAfter))
	}
	return append(problems, r.checkCloud()...)
}

func (r *Run) checkCloud() []error {
	var problems []error
	for _, duty := range cloudDuties {
		if r.Does(duty) && r.Cloud == NoCloud {
			problems = append(problems, fmt.Errorf("--duties=%s needs --cloud=aws or --cloud=openstack", duty))
		}
	}
	if r.Cloud != NoCloud && r.ClusterID == "" {
		problems = append(problems,
			fmt.Errorf("--cluster-id is required with --cloud=%s: use the name that the stock driver tags disks with", r.Cloud))
	}
	r.CloudConfig = slices.DeleteFunc(r.CloudConfig, func(path string) bool { return path == "" })
	if r.Cloud != OpenStack && len(r.CloudConfig) > 0 {
		problems = append(problems, errors.New("--cloud-config is only for --cloud=openstack"))
	}
	var err error
	r.ZoneMap, err = volume.ParseZoneMap(r.zoneEntries)
	if err != nil {
		problems = append(problems, fmt.Errorf("--zone-map: %w", err))
	}
	return problems
}

func checkNamespace(flag string, name *string) error {
	*name = strings.TrimSpace(*name)
	if len(validation.IsDNS1123Label(*name)) > 0 {
		return fmt.Errorf("--%s: %q is not a namespace name: use up to 63 lower-case letters, digits and dashes", flag, *name)
	}
	return nil
}

func checkAddress(flag, address string) error {
	if address == Off {
		return nil
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("--%s: %q is not of the form HOST:PORT or :PORT", flag, address)
	}
	return nil
}

// DefaultStuckAfter is how long a routine wait may last before it counts as stuck.
const DefaultStuckAfter = 2 * time.Minute

// Defaults returns the settings of a moorage run with no flags but --namespace.
func Defaults(namespace string) *Run {
	r := &Run{}
	r.AddFlags(pflag.NewFlagSet("", pflag.ContinueOnError))
	r.Namespace, r.Recycling.Namespace = namespace, namespace
	return r
}
