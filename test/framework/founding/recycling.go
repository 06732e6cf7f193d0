package founding

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// Contention says whether Moorage's writes meet conflicts.
type Contention string

// The kinds of contention.
const (
	Calm      Contention = "with no conflicts"
	Conflicts Contention = "with a conflict forced on every write"
)

// succession passes one NFS volume from each claim to the next of the same name.
type succession struct {
	Stage
	pv     *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
	rounds int
}

// Recycling deletes a claim, and creates a claim of the same name at each step of the recycling of its PV. It assumes
// that all pod and claim writes in Moorage's namespace belong to this case, so nothing else may be recycled on the bed
// meanwhile.
func Recycling(s Stage, contention Contention) {
	r := &succession{Stage: s, pv: s.NFSVolume("share", "5Gi", s.Namespace), claim: s.Claim("data", "5Gi", s.Namespace)}
	r.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	writes := apiproxy.Match{Verb: apiproxy.AnyWrite, When: r.concerns}
	if contention == Conflicts {
		defer s.Proxy.ForceConflicts(writes).Lift()
	}
	s.Create(r.pv, r.claim)
	s.WaitBound(r.claim)
	r.fill()
	s.Note("a 5Gi NFS volume with policy Recycle is Bound, and holds data; recycling it %s", contention)

	r.replaceClaim(pauseAt("just before the scrub", s.Nodes.HoldStart(fakenode.IsScrub)))
	r.replaceClaim(pauseAt("just after the scrub", s.Nodes.HoldExit(fakenode.IsScrub)))
	write := 1
	for r.replaceClaim(s.pauseBeforeWrite(write, r.concerns)) {
		write += 1 + s.Skip
	}
	if write <= 6 {
		s.T().Fatalf("a recycling took fewer than %d writes, but its protocol has six steps", write)
	}
	frozen := s.Proxy.FreezeWatch("persistentvolumeclaims")
	r.replaceClaim(pause{frozen.Reached, frozen.Lift, func() string { return "before Moorage saw the old one go" }})

	s.startPod(s.pod("tenant", r.claim))
	r.expectOwnDataOnly()
	s.Note("%d claims in turn got the volume after exactly one scrub, and none saw old data or lost its own", r.rounds)
	if contention == Conflicts {
		s.Note("%d writes met a real conflict, and none went through unguarded", r.countConflicts(writes))
	}
}

func (r *succession) concerns(request apiproxy.Request) bool {
	return request.Name == r.pv.Name || (request.Resource == "pods" || request.Resource == "persistentvolumeclaims") &&
		(request.Namespace == r.Namespace || request.Namespace == bed.SystemNamespace)
}

// replaceClaim deletes the claim, and creates the next claim once the pause is reached. It returns false if the
// recycling ended without reaching the pause.
func (r *succession) replaceClaim(p pause) (paused bool) {
	defer p.resume()
	r.expectOwnDataOnly()
	r.Delete(r.claim)
	r.WaitGone(r.claim)
	r.WaitFor(r.pv, "to pause in its recycling, or be Available",
		func() bool { return p.reached() || r.pv.Status.Phase == corev1.VolumeAvailable })
	moment := "once the volume was Available"
	paused = p.reached()
	if paused {
		moment = p.moment()
	} else {
		p.resume()
	}

	r.claim = r.Claim(r.claim.Name, "5Gi", r.Namespace)
	r.Create(r.claim)
	if paused {
		time.Sleep(100 * time.Millisecond) // Give a faulty controller time to bind the PV too early.
	}
	p.resume()
	if bound := r.WaitBound(r.claim); bound.UID != r.pv.UID {
		r.T().Fatalf("the claim that came %s is bound to volume %s", moment, bound.Name)
	}
	if old := r.Files(r.pv); len(old) > 0 {
		r.T().Fatalf("the claim that came %s sees the old data %q", moment, old)
	}
	r.rounds++
	r.fill()
	r.waitNoScrubLeft()
	r.expectOwnDataOnly()
	r.Note("a new claim came %s, and is Bound to an empty volume", moment)
	return paused
}

func (r *succession) ownFiles() []string {
	return []string{fmt.Sprintf(".hidden-%d", r.rounds), fmt.Sprintf("tables-%d", r.rounds)}
}

func (r *succession) fill() {
	for _, dir := range r.ownFiles() {
		r.WriteFile(r.pv, dir+"/data", "private")
	}
}

func (r *succession) expectOwnDataOnly() {
	r.T().Helper()
	files, scrubs := r.Files(r.pv), len(r.Nodes.Scrubs(r.pv.Name))
	if scrubs != r.rounds || !slices.Equal(files, r.ownFiles()) {
		r.T().Fatalf("after %d releases the volume has had %d scrubs and holds %q, want one scrub each and %q",
			r.rounds, scrubs, files, r.ownFiles())
	}
}

func (r *succession) waitNoScrubLeft() {
	r.T().Helper()
	r.Until("the scrub's pod and claim to be gone", func() bool {
		var (
			pods   corev1.PodList
			claims corev1.PersistentVolumeClaimList
		)
		r.Must(r.Client.List(r.T().Context(), &pods, client.InNamespace(bed.SystemNamespace)))
		r.Must(r.Client.List(r.T().Context(), &claims, client.InNamespace(bed.SystemNamespace)))
		return len(pods.Items)+len(claims.Items) == 0
	})
}

func (r *succession) countConflicts(match apiproxy.Match) (conflicts int) {
	r.T().Helper()
	for _, write := range r.Proxy.Writes(match) {
		switch {
		case !write.Touched:
		case write.Status == http.StatusConflict:
			conflicts++
		case write.Status < http.StatusMultipleChoices:
			r.T().Errorf("%s succeeded though its object had changed: no resourceVersion guards it", write)
		}
	}
	if conflicts < r.rounds {
		r.T().Errorf("only %d writes met a conflict in %d recyclings", conflicts, r.rounds)
	}
	return conflicts
}
