package symptom

import (
	"cmp"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// wording returns a cause and a fix, with placeholders such as {claim}.
type wording func(evidence) (cause, fix string)

func say(cause, fix string) wording { return func(evidence) (string, string) { return cause, fix } }

var placeholder = regexp.MustCompile(`\{[^{}]+\}`)

func (e evidence) fillIn(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(key string) string { return e.phrase(key[1 : len(key)-1]) })
}

// phrase returns the words for a placeholder. A key that begins with a colon is a last sentence with a command. It is
// left out if a name that it needs is unknown.
func (e evidence) phrase(key string) string {
	switch key {
	case "pod":
		return named("pod", e.podName(), "the pod")
	case "container":
		return named("container", e.Container, "the container")
	case "claim":
		return named("claim", e.claimName(), "the claim")
	case "pv":
		return named("PersistentVolume", e.volumeName(), "the PersistentVolume")
	case "volume": // What the user knows the storage as. It may be an inline volume, which has no claim.
		return named("claim", e.claimName(), named("volume", e.volumeName(), "the volume"))
	case "disk":
		return named("disk", volume.DiskOf(e.Volume).Handle, named("the disk of claim", e.claimName(), "the disk"))
	case "class":
		return named("StorageClass", e.className(), "the StorageClass")
	case "node":
		return named("node", e.nodeName(), "the node")
	case "driver":
		return named("driver", e.driverName(), "the CSI driver")
	case "caller":
		if byMoorage(e) {
			return "Moorage"
		}
		return e.phrase("driver")
	case "server":
		return named("server", e.serverName(), "the file server")
	case "options":
		return named("spec.mountOptions of PersistentVolume", e.volumeName(), "the volume's mount options")
	case "path":
		return named("path", e.hostPath(), "the volume's path")
	case "secret":
		return named("Secret", e.capturedName("name"), "the Secret")
	case "mount secret":
		return named("Secret", e.mountSecretName(), "the volume's Secret")
	case "configmap":
		return named("ConfigMap", e.capturedName("name"), "the ConfigMap")
	case "snapshot class":
		return named("VolumeSnapshotClass", e.capturedName("name"), "the VolumeSnapshotClass")
	case "namespace":
		return named("namespace", e.namespace(), "the pod's namespace")
	case "key":
		return named("key", e.capturedKey(), "the key")
	case "mount":
		return named("volume", e.capturedName("mount"), "the volume")
	case "permission":
		return named("permission", e.capturedPermission(), "the permission that the error names")
	case ":pods on node":
		return command("List the node's pods: kubectl get pods -A -o wide --field-selector spec.nodeName=%s", e.nodeName())
	case ":describe node":
		return command("Show the node: kubectl describe node %s", e.nodeName())
	case ":get csinode":
		return command("Show the node's drivers: kubectl get csinode %s -o yaml", e.nodeName())
	case ":get pv":
		return command("Show the PersistentVolume: kubectl get pv %s -o yaml", e.volumeName())
	case ":get class":
		return command("Show the StorageClass: kubectl get storageclass %s -o yaml", e.className())
	case ":claim's pods":
		return command("See which pods use the claim: kubectl describe pvc %s -n %s", e.claimName(), e.namespace())
	case ":list secrets":
		return command("List the Secrets: kubectl get secrets -n %s", e.namespace())
	case ":list configmaps":
		return command("List the ConfigMaps: kubectl get configmaps -n %s", e.namespace())
	case ":describe secret":
		return command("List the Secret's keys: kubectl describe secret %s -n %s", e.capturedName("name"), e.namespace())
	case ":describe configmap":
		return command("Show the ConfigMap: kubectl describe configmap %s -n %s", e.capturedName("name"), e.namespace())
	case ":list snapshot classes":
		return command("Show the classes: kubectl get volumesnapshotclasses -o yaml")
	default:
		return "{" + key + "}" // The tests look for these.
	}
}

func named(kind, name, otherwise string) string {
	if name == "" {
		return otherwise
	}
	return fmt.Sprintf("%s %.253q", kind, name)
}

func command(format string, names ...string) string {
	words := make([]any, len(names))
	for i, name := range names {
		if name == "" {
			return ""
		}
		words[i] = terminal.ShellWord(name)
	}
	return ". " + fmt.Sprintf(format, words...)
}

// byMoorage tells Moorage's own calls to a cloud from those of a CSI driver, which has other credentials.
var byMoorage = mentions(`\(request [0-9a-z-]+\)`, `no aws credentials: `, `moorage's credentials`)

func (e evidence) capturedName(group string) string {
	if len(validation.IsDNS1123Subdomain(e.captured[group])) > 0 {
		return ""
	}
	return e.captured[group]
}

func (e evidence) capturedKey() string {
	if len(validation.IsConfigMapKey(e.captured["key"])) > 0 {
		return ""
	}
	return e.captured["key"]
}

// permission matches the name of a permission on storage in AWS, Google Cloud or Azure.
var permission = regexp.MustCompile(`^((ec2|elasticfilesystem|fsx):[A-Za-z]{1,60}|` +
	`compute\.[A-Za-z]{1,30}\.[A-Za-z]{1,30}|Microsoft\.(Compute|Storage|Network)(/[A-Za-z]{1,30}){1,4})$`)

func (e evidence) capturedPermission() string { return permission.FindString(e.captured["permission"]) }

// namespace prefers the one that the message names, because a driver's Secret is often outside the pod's namespace.
func (e evidence) namespace() string {
	return cmp.Or(e.capturedName("namespace"), e.ownNamespace())
}

// driverName prefers the one that the message names, because a pod can have volumes of several drivers.
func (e evidence) driverName() string { return cmp.Or(e.capturedName("driver"), e.ownDriver()) }
