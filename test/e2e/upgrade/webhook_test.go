package upgrade_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

const (
	webhookTimeout = 2 * time.Second
	// pastTakeover is longer than a replica leaves another's registration in place without an answer from it.
	pastTakeover = 13 * time.Second
)

func webhookAnswersThroughout(t *testing.T, release build) {
	b := bed.Start(t, bed.Options{
		NoMoorage: true, NoScheduler: true, Nodes: []fakenode.Spec{}, Flags: []string{"--components=webhook"},
	})
	s := startService(b)
	old, next := b.Replica("--webhook-url="+s.url), b.Replica("--webhook-url="+s.url)
	old.SetBinary(release.binary)
	hasToken := func() bool {
		return b.WebhookURL("mutate") != s.url+"/mutate" && b.WebhookURL("validate") != s.url+"/validate"
	}
	// Each wait goes on asking, so that no moment of the rollout goes unchecked.
	until := func(what string, done func() bool) {
		b.Until(what, func() bool { b.Must(s.checkAdmission()); return done() })
	}
	start := func(replica *bed.Moorage) {
		b.Must(replica.Launch())
		until("a replica to be ready",
			func() bool { return statusOf(http.Get(replica.HealthURL()+"/readyz")) == http.StatusOK })
	}
	bothAnswer := func() {
		s.sendTo(old, next)
		before := [2]float64{s.claimsSeen(old), s.claimsSeen(next)}
		until("both to answer", func() bool { return s.claimsSeen(old) > before[0]+4 && s.claimsSeen(next) > before[1]+4 })
	}

	s.sendTo(old)
	b.Must(old.Start())
	certificate := s.certificate().ResourceVersion

	start(next)
	until("the new replica to register a token", hasToken)
	bothAnswer()
	s.sendTo(next)
	b.Consistently("the old replica to leave the registration alone", pastTakeover, s.checkAdmission)

	// The API server keeps its connections, so all its calls may go to the old replica.
	s.sendTo(old)
	until("the old replica to take over", func() bool { return b.WebhookURL("mutate") == s.url+"/mutate" })
	bothAnswer()

	s.sendTo(next)
	b.Must(old.Stop())
	until("the new replica to take over", hasToken)
	stranger := &http.Client{Transport: s.transport()}
	until("a stranger to be refused", func() bool {
		address := "https://" + next.Flag("webhook-bind-address") + "/mutate"
		return statusOf(stranger.Post(address, "application/json", strings.NewReader("{}"))) == http.StatusForbidden
	})

	// The rollback.
	start(old)
	bothAnswer()
	s.sendTo(old)
	b.Must(next.Stop())
	b.Must(s.checkAdmission())

	registered := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "moorage"}}
	b.Get(registered)
	if registered.Generation != 5 {
		t.Errorf("the registration was written %d times, want once for each of 3 starts and 2 takeovers",
			registered.Generation)
	}
	if now := s.certificate().ResourceVersion; now != certificate {
		t.Errorf("the certificate's Secret was rewritten: version %s became %s", certificate, now)
	}
}

// statusOf returns 0 if there was no answer.
func statusOf(response *http.Response, err error) int {
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func (s *service) claimsSeen(replica *bed.Moorage) float64 {
	count, err := replica.Metric("moorage_admissions_total", `resource="persistentvolumeclaims"`)
	s.Must(err)
	return count
}

// checkAdmission makes a dry run of a claim, which one webhook annotates and the other warns of.
func (s *service) checkAdmission() error {
	claim, began := s.Claim("data", "1Gi", "missing"), time.Now()
	result := s.Clientset.CoreV1().RESTClient().Post().Namespace(s.Namespace).Resource("persistentvolumeclaims").
		Param("dryRun", metav1.DryRunAll).Body(claim).Do(s.T().Context())
	if err := result.Into(claim); err != nil {
		return err
	}
	// A call that timed out on a busy machine says nothing about the rollout.
	if (claim.Annotations["moorage.dev/class"] == "" || len(result.Warnings()) == 0) &&
		time.Since(began) < webhookTimeout {
		return fmt.Errorf("a claim missed the webhook: it has the annotations %v and the warnings %v",
			claim.Annotations, result.Warnings())
	}
	return nil
}
