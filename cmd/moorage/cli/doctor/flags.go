package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/config"
)

const provisionerName, attacherName, resizerName = "csi-provisioner", "csi-attacher", "csi-resizer"

// stockDeployment is the Deployment of a stock CSI driver's controller. main is the driver's container.
type stockDeployment struct {
	*appsv1.Deployment
	cloud config.Cloud
	main  corev1.Container
}

func (d *stockDeployment) sidecar(name string) (corev1.Container, bool) {
	return containerOf(d.Deployment, name, name)
}

// flagOrDefault returns a flag's value or its default. It returns nil if the value comes from a Secret or a ConfigMap.
func flagOrDefault(container corev1.Container, name, byDefault string) *string {
	switch value, given := flagOf(container, name); {
	case !given:
		return &byDefault
	case strings.Contains(value, "$("):
		return nil
	default:
		return &value
	}
}

func isOn(container corev1.Container, name string) bool {
	value, _ := flagOf(container, name)
	on, _ := strconv.ParseBool(value)
	return on
}

func (d *stockDeployment) clusterID() *string {
	return flagOrDefault(d.main, plugins[d.cloud].clusterFlag, "")
}

func (d *stockDeployment) extraTags() []string {
	older, _ := flagOf(d.main, "extra-volume-tags")
	tags, _ := flagOf(d.main, "extra-tags")
	return config.SplitTags(cmp.Or(tags, older))
}

// leaseNamespace returns the namespace of a sidecar's Lease. It returns nil if the sidecar has been removed, or if the
// namespace comes from a Secret or a ConfigMap.
func (d *stockDeployment) leaseNamespace(name string) *string {
	container, present := d.sidecar(name)
	if !present {
		return nil
	}
	namespace := flagOrDefault(container, "leader-election-namespace", "")
	if namespace != nil && *namespace == "" {
		return &d.Namespace
	}
	return namespace
}

// values returns the chart values with which Moorage requests the same disks as the stock controller, and holds the
// same Leases as its sidecars. ownID is Moorage's cluster ID.
func (d *stockDeployment) values(ownID string) *ChartValues {
	values := &ChartValues{Cloud: string(d.cloud), ExtraTags: map[string]string{}}
	if id := d.clusterID(); id != nil {
		values.ClusterID = cmp.Or(*id, ownID, "kubernetes") // Moorage always needs a cluster ID.
		if d.cloud == config.AWS {
			values.TagClusterID = new(*id != "")
		}
	}
	if d.cloud == config.AWS {
		values.WarnOnInvalidTag = new(isOn(d.main, "warn-on-invalid-tag"))
		values.AWS = AWSValues{Region: envOf(d.main, "AWS_REGION"), Endpoint: envOf(d.main, "AWS_EC2_ENDPOINT")}
	}
	for _, tag := range d.extraTags() {
		key, value, _ := strings.Cut(tag, "=")
		values.ExtraTags[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	if provisioner, present := d.sidecar(provisionerName); present {
		values.ExtraCreateMetadata = new(isOn(provisioner, "extra-create-metadata"))
		values.DefaultFSType = flagOrDefault(provisioner, "default-fstype", "")
		values.VolumeNamePrefix = flagOrDefault(provisioner, "volume-name-prefix", "pvc")
	}
	values.SidecarLeaseNamespace = d.leaseNamespace(provisionerName)
	if own := d.leaseNamespace(attacherName); own != nil && *own != ptr.Deref(values.SidecarLeaseNamespace, "") {
		values.AttacherLeaseNamespace = own
	}
	return values
}

func envOf(container corev1.Container, name string) (value string) {
	for _, env := range container.Env {
		if env.Name == name {
			value = env.Value
		}
	}
	return value
}

const flagsTopic = "driver flags"

// compareFlags compares every setting that affects the request to create a disk. If the requests differ, handing the
// duty over while a disk is being created results in two disks.
func (v *checker) compareFlags(d *stockDeployment) {
	before, stock, own := len(v.Items), v.Values, v.settings.Provision
	if d.clusterID() == nil {
		v.Add(flagsTopic, checklist.Warning, "See that --cluster-id is the same",
			"the stock driver takes --%s from a Secret or a ConfigMap", plugins[d.cloud].clusterFlag)
	} else {
		compareFlag(v, "cluster-id", &stock.ClusterID, v.settings.ClusterID)
	}
	if v.settings.Does(config.Provision) {
		compareFlag(v, "tag-cluster-id", stock.TagClusterID, own.TagClusterID)
		compareFlag(v, "extra-tags", new(tagList(d.extraTags())), tagList(own.TagEntries))
		compareFlag(v, "warn-on-invalid-tag", stock.WarnOnInvalidTag, own.WarnOnInvalidTag)
		compareFlag(v, "extra-create-metadata", stock.ExtraCreateMetadata, own.ExtraCreateMetadata)
		compareFlag(v, "default-fstype", stock.DefaultFSType, own.DefaultFSType)
		compareFlag(v, "volume-name-prefix", stock.VolumeNamePrefix, own.VolumeNamePrefix)
		v.checkUnmatchedFlags(d)
	}
	if len(v.Items) == before {
		v.Add(flagsTopic, checklist.OK, "", "Moorage's tags agree with the stock driver's")
	}
	v.compareLease(config.Provision, provisionerName, "sidecar-lease-namespace", d)
	v.compareLease(config.Attach, attacherName, "attacher-lease-namespace", d)
}

// compareFlag reports a setting that differs from the stock controller's. stock is nil if its value is unknown.
func compareFlag[T comparable](v *checker, flag string, stock *T, own T) {
	level := checklist.Warning
	if v.settings.Does(config.Provision) {
		level = checklist.Failure
	}
	if stock != nil && *stock != own {
		v.Add(flagsTopic, level, fmt.Sprintf("Set --%s=%v, as the chart values below do", flag, *stock),
			"Moorage has --%s=%v, and the stock controller works as with --%[1]s=%[3]v", flag, own, *stock)
	}
}

func tagList(entries []string) string {
	var clean []string
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		clean = append(clean, strings.TrimSpace(key)+"="+strings.TrimSpace(value))
	}
	slices.Sort(clean)
	return strings.Join(clean, ",")
}

func (v *checker) compareLease(duty config.Duty, sidecar, flag string, d *stockDeployment) {
	stock, own := d.leaseNamespace(sidecar), v.settings.SidecarLease(duty, d.cloud.Driver()).Namespace
	if v.settings.Does(duty) && stock != nil && *stock != own {
		v.Add("sidecars", checklist.Failure, fmt.Sprintf("Set --%s=%s, as the chart values below do", flag, *stock),
			"%s keeps its Lease in namespace %q, so holding one in %q would not keep it out", sidecar, *stock, own)
	}
}

// checkUnmatchedFlags warns about the stock controller's flags for which Moorage has no equivalent.
func (v *checker) checkUnmatchedFlags(d *stockDeployment) {
	const fix = "Leave the duty provision to stock, unless you can do without that"
	provisioner, _ := d.sidecar(provisionerName)
	if length, given := flagOf(provisioner, "volume-name-uuid-length"); given && length != "-1" {
		v.Add(flagsTopic, checklist.Warning, "Hand the duty provision over while no claim waits for a disk",
			"%s has --volume-name-uuid-length, and Moorage names a PV after the claim's whole UID", provisionerName)
	}
	if gates, _ := flagOf(provisioner, "feature-gates"); strings.Contains(gates, "CrossNamespaceVolumeDataSource=true") {
		v.Add(flagsTopic, checklist.Warning, fix, "%s serves data sources in other namespaces, and Moorage does not",
			provisionerName)
	}
	if isOn(d.main, "pvc-annotations") {
		v.Add(flagsTopic, checklist.Warning, fix,
			"the stock driver has --pvc-annotations, and Moorage sends no scheduler hints")
	}
}
