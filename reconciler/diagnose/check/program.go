package check

import (
	"fmt"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// program is something that an object can wait for, and that has a log.
type program struct {
	name string
	// log returns the rest of a sentence that begins "Read its log", up to the command. It is a function, because finding
	// a sidecar takes requests.
	log func() string
}

func fixedLog(text string) func() string { return func() string { return text } }

func (p program) checkRunning() string {
	return fmt.Sprintf("Check that %s is running. Read its log%s", p.name, p.log())
}

func (p program) explainUnknownError() string {
	if p.name == moorageName { // Its own errors usually say what to change.
		return "Moorage retries automatically. If the error does not say what to change, read Moorage's log" + p.log()
	}
	return fmt.Sprintf("Moorage knows no specific fix for this error. It comes from %s. Read its log%s", p.name, p.log())
}

func (p program) explainUnknownCause() string {
	return fmt.Sprintf("The cause is not known. Only %s can tell. Read its log%s", p.name, p.log())
}

const moorageName, logTail = "Moorage", " --tail=200"

func controlPlane(component string) program {
	return program{component, fixedLog(", which a managed cluster has in the provider's console: " +
		"kubectl logs -n kube-system -l component=" + component + logTail)}
}

var (
	controllerManager  = controlPlane("kube-controller-manager")
	snapshotController = findByName("the snapshot controller", "snapshot-controller")
)

// findByName is for a program whose pod is not known.
func findByName(name, pattern string) program {
	return program{name, fixedLog(". To find its pod, run: kubectl get pods -A | grep -i " + terminal.ShellWord(pattern))}
}

func kubelet(node string) program {
	return program{fmt.Sprintf("the kubelet of node %q", node), fixedLog(": kubectl debug " +
		terminal.ShellWord("node/"+node) + " -it --image=busybox --profile=sysadmin -- " +
		"chroot /host journalctl -u kubelet -n 200 --no-pager")}
}

func (c *Checker) moorage() program {
	return program{moorageName, fixedLog(
		": kubectl logs deployment/moorage -n " + terminal.ShellWord(c.Own) + " --all-pods" + logTail)}
}

// volumeController binds, and decides on attachments.
func (c *Checker) volumeController() program {
	if c.Replaces() {
		return c.moorage()
	}
	return controllerManager
}

func (c *Checker) provisionerOf(driver cloud.Driver) program {
	if c.Does(config.Provision, driver) {
		return c.moorage()
	}
	return c.sidecar("provisioner", driver, lease.Provisioner(driver))
}

func (c *Checker) attacherOf(driver cloud.Driver) program {
	if c.Does(config.Attach, driver) {
		return c.moorage()
	}
	return c.sidecar("attacher", driver, lease.Attacher(driver))
}

func (c *Checker) resizerOf(driver cloud.Driver) program {
	return c.sidecar("resizer", driver, "external-resizer-"+lease.Provisioner(driver))
}

func (c *Checker) snapshotterOf(driver cloud.Driver) program {
	return c.sidecar("snapshotter", driver, "external-snapshotter-leader-"+lease.Provisioner(driver))
}

func (c *Checker) sidecar(role string, driver cloud.Driver, leaseName string) program {
	name := fmt.Sprintf("the %s of driver %q", role, driver)
	if driver == "" {
		name = "the driver's " + role
	}
	return program{name, func() string {
		if at := c.Details.Find(facts.Sidecar{Program: role, Lease: leaseName}); at != nil {
			return fmt.Sprintf(": kubectl logs %s -n %s -c %s%s", terminal.ShellWord("pod/"+at.Pod),
				terminal.ShellWord(at.Namespace), terminal.ShellWord(at.Container), logTail)
		}
		return ". To list the pods that run such a sidecar, run: kubectl get pods -A " +
			`-o 'custom-columns=NS:.metadata.namespace,POD:.metadata.name,STATUS:.status.phase,IN:.spec.containers[*].name'` +
			" | grep " + role
	}}
}
