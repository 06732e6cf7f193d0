//go:build real

package kubelet_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/real/kubelet"
)

// writer reports the records that it finds on each volume. It then appends numbered records to both volumes, and
// acknowledges each once both are synced. It ignores SIGTERM, so it writes until it is killed.
const writer = `
tell() { path=$1; shift; wget -q -O /dev/null "$@" "$LEDGER/$path?pod=$POD"; }
for volume in data log; do
  touch /$volume/records
  { echo; cat /$volume/records; } >/dev/shm/found
  tell found/$volume --post-file /dev/shm/found
done
n=0
while :; do
  n=$((n+1))
  echo "$POD/$n" >>/data/records
  echo "$POD/$n" >>/log/records
  sync /data/records /log/records
  tell acknowledged --post-data "$POD/$n"
  usleep 20000
done`

var writerVolumes = []string{"data", "log"}

// TestAcknowledgedWrites copies disks through the real snapshot controller, snapshotter and EBS driver.
func TestAcknowledgedWrites(t *testing.T) {
	shared := kubelet.Start(t, bed.Options{Flags: []string{"--duties=bind,provision,attach,undelete"}})
	startStockController(shared).StartSnapshots()

	bed.AtOnce(t, shared, func(t *testing.T, _ *bed.Bed) *database { return newDatabase(kubelet.On(shared, t).Bed) },
		map[string]func(*database){
			"DeletedUnderItsPod": deletedUnderItsPod, "PrunedAndAppliedAgain": prunedAndAppliedAgain, "Moved": moved,
		})
}

func deletedUnderItsPod(d *database) {
	first := d.apply()
	d.Delete(d.claims()...)
	d.awaitWrites(first)
	d.run("undelete sts/db --evict")
	d.expectRecordsOf(first)
}

func prunedAndAppliedAgain(d *database) {
	first := d.apply()
	claims := d.claims()
	d.Delete(append(claims, d.set)...)
	d.WaitGone(claims...)
	onEmpty := d.apply()
	if found := d.ledger.found(onEmpty, "data"); len(found) > 0 {
		d.T().Fatalf("the pod should have started on an empty disk, and has found %d records", len(found))
	}
	d.run("undelete sts/db --replace --evict")
	d.expectRecordsOf(first)

	// What was written to the empty disks is not lost either.
	d.run("move sts/db --undo --evict")
	d.expectRecordsOf(onEmpty)
}

func moved(d *database) {
	first, class := d.apply(), d.Class("other")
	d.Create(class)
	before := d.WaitBound(d.Claim("data-db-0", "1Gi", ""))
	d.run("move sts/db --evict --to-class " + class.Name)
	after := d.WaitBound(d.Claim("data-db-0", "1Gi", ""))
	if disk, _ := d.Cloud.Disk(after.Spec.CSI.VolumeHandle); disk.ID == before.Spec.CSI.VolumeHandle || disk.Source == "" {
		d.T().Fatalf("the claim should have a disk that was restored from a snapshot, and has %+v", disk)
	}
	d.expectRecordsOf(first)
}

// database is a StatefulSet of one writer.
type database struct {
	*bed.Bed
	set        *appsv1.StatefulSet
	ledger     *ledger
	kubeconfig string
}

func newDatabase(b *bed.Bed) *database {
	d := &database{Bed: b, ledger: startLedger(b.T()), kubeconfig: b.Kubeconfig(b.Operator())}
	class, labels := b.Class("disks"), map[string]string{"app": "db"}
	b.Create(class)
	container := corev1.Container{
		Name: "writer", Image: kubelet.BusyboxImage, Command: []string{"sh", "-ec", writer},
		Env: []corev1.EnvVar{
			{Name: "LEDGER", Value: d.ledger.url},
			{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}},
		},
	}
	d.set = &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "db"},
		Spec:       appsv1.StatefulSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}},
	}
	for _, name := range writerVolumes {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
		d.set.Spec.VolumeClaimTemplates = append(d.set.Spec.VolumeClaimTemplates, *b.Claim(name, "1Gi", class.Name))
	}
	d.set.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{container}, HostNetwork: true, TerminationGracePeriodSeconds: new(int64(3)),
		NodeSelector: map[string]string{corev1.LabelHostname: kubelet.Node2},
	}}
	return d
}

// apply creates the StatefulSet, and returns its pod once that is writing.
func (d *database) apply() types.UID {
	d.T().Helper()
	d.Create(d.set.DeepCopy())
	return d.awaitWriter()
}

func (d *database) awaitWriter() types.UID {
	d.T().Helper()
	pod := d.Pod("db-0")
	d.WaitRunning(pod)
	d.awaitWrites(pod.UID)
	return pod.UID
}

// awaitWrites waits until a pod has acknowledged some more records.
func (d *database) awaitWrites(pod types.UID) {
	d.T().Helper()
	want := len(d.ledger.acknowledged(pod)) + 20
	d.Until("the pod to write", func() bool { return len(d.ledger.acknowledged(pod)) >= want })
}

func (d *database) claims() (claims []client.Object) {
	for _, name := range writerVolumes {
		claims = append(claims, d.Claim(name+"-db-0", "1Gi", ""))
	}
	return claims
}

func (d *database) run(line string) {
	d.T().Helper()
	d.T().Logf("$ moorage %s\n%s", line,
		d.Expect(0, append(strings.Fields(line), "-n", d.Namespace, d.kubeconfig), "Done").Stdout)
}

// expectRecordsOf fails the test unless the present pod has found every record that an earlier pod acknowledged.
func (d *database) expectRecordsOf(earlier types.UID) {
	d.T().Helper()
	present, acknowledged := d.awaitWriter(), d.ledger.acknowledged(earlier)
	if present == earlier {
		d.T().Fatalf("the pod was not restarted")
	}
	for _, name := range writerVolumes {
		if lost := acknowledged.Difference(d.ledger.found(present, name)); len(lost) > 0 {
			d.T().Errorf("volume %s lacks %d of the %d acknowledged records", name, len(lost), len(acknowledged))
		}
	}
	d.T().Logf("checked %d acknowledged records on each volume", len(acknowledged))
}

// ledger keeps what the writers report, outside their volumes.
type ledger struct {
	url     string
	mu      sync.Mutex
	records map[report]sets.Set[string]
}

type report struct {
	pod  types.UID
	path string
}

func startLedger(t bed.T) *ledger {
	l := &ledger{records: map[report]sets.Set[string]{}}
	server := httptest.NewServer(l)
	t.Cleanup(server.Close)
	l.url = server.URL
	return l
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil { // The writer was killed, so it has acknowledged nothing.
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	key := report{types.UID(r.URL.Query().Get("pod")), r.URL.Path}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.records[key] == nil {
		l.records[key] = sets.New[string]()
	}
	l.records[key].Insert(strings.Fields(string(body))...)
}

func (l *ledger) acknowledged(pod types.UID) sets.Set[string] {
	return l.get(report{pod, "/acknowledged"})
}

func (l *ledger) found(pod types.UID, volume string) sets.Set[string] {
	return l.get(report{pod, "/found/" + volume})
}

func (l *ledger) get(key report) sets.Set[string] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records[key].Clone()
}
