package webhook_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

func TestCertificatesAndRegistration(t *testing.T) {
	t.Parallel()
	cluster := bed.Start(t,
		bed.Options{NoMoorage: true, NoScheduler: true, Nodes: []fakenode.Spec{}, Flags: []string{"--components=webhook"}})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *bed.Bed)
	}{
		{"ReplicasStartTogether", replicasStartTogether}, {"Healing", healing}, {"ExpiredCertificate", expiredCertificate},
		{"RotationUnderLoad", rotationUnderLoad}, {"MountedDirectory", mountedDirectory}, {"InjectedCA", injectedCA},
		{"NotReadyUntilCalled", notReadyUntilCalled}, {"ColdStartBehindService", coldStartBehindService},
		{"RolloutChangesSettings", rolloutChangesSettings}, {"UnknownFieldsAreKept", unknownFieldsAreKept},
		{"OnlyTheAPIServerIsAnswered", onlyTheAPIServerIsAnswered},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := cluster.For(t)
			b.Delete(secret(), mutating(), validating())
			test.run(t, b)
		})
	}
}

// called returns a replica, not yet started, that registers its own address.
func called(b *bed.Bed, flags ...string) *bed.Moorage {
	replica := b.Replica(flags...)
	replica.SetFlags("--webhook-url=https://" + replica.Flag("webhook-bind-address"))
	return replica
}

// together starts replicas at once. The API server calls the first.
func together(b *bed.Bed, count int) []*bed.Moorage {
	replicas := []*bed.Moorage{called(b)}
	for len(replicas) < count {
		replicas = append(replicas, b.Replica("--webhook-url="+replicas[0].Flag("webhook-url")))
	}
	for _, replica := range replicas {
		b.Must(replica.Launch())
	}
	for _, replica := range replicas {
		b.Must(replica.WaitReady())
	}
	return replicas
}

func replicasStartTogether(t *testing.T, b *bed.Bed) {
	replicas := together(b, 3)
	wantAgreement(b, replicas...)
	if cas := bytes.Count(caBundle(b), []byte("BEGIN")); cas != 1 {
		t.Errorf("the caBundle holds %d CAs, want the one that was stored first", cas)
	}
	versions := func() string {
		stored, first, second := secret(), mutating(), validating()
		b.Must(errors.Join(b.Refresh(stored), b.Refresh(first), b.Refresh(second)))
		return fmt.Sprintln(stored.ResourceVersion, first.ResourceVersion, second.ResourceVersion)
	}
	before := versions()
	b.Must(replicas[1].Restart())
	if after := versions(); after != before {
		t.Errorf("a restart rewrote the Secret or the registration: versions %s became %s", before, after)
	}
}

func healing(_ *testing.T, b *bed.Bed) {
	replicas := together(b, 2)
	stored, first, second := secret(), mutating(), validating()
	for _, damage := range []func(){
		func() { b.Delete(stored) },
		func() { b.Update(stored, func() { stored.Data["tls.key"] = []byte("garbage") }) },
		func() {
			b.Update(stored, func() { stored.Data = map[string][]byte{"tls.crt": {}, "tls.key": {}, "ca.crt": {0xff}} })
		},
	} {
		damage()
		wantAgreement(b, replicas...)
	}

	b.Update(first, func() {
		for i := range first.Webhooks {
			first.Webhooks[i].ClientConfig.CABundle = []byte("\n")
		}
	})
	b.Update(second, func() { second.Webhooks[0].FailurePolicy = new(admissionv1.Fail) })
	b.WaitFor(first, "its caBundle back", func() bool {
		b.Get(stored)
		return bytes.Equal(first.Webhooks[0].ClientConfig.CABundle, stored.Data["ca.crt"])
	})
	b.WaitFor(second, "its failurePolicy back",
		func() bool { return *second.Webhooks[0].FailurePolicy == admissionv1.Ignore })
	b.Delete(first, second)
	b.Eventually("the registration to come back", func() error { return errors.Join(b.Refresh(first), b.Refresh(second)) })
	wantCalled(b)
}

func expiredCertificate(_ *testing.T, b *bed.Bed) {
	stored := secret()
	stored.Data = issue(b, time.Now().Add(-48*time.Hour), time.Now().Add(-time.Hour))
	b.Create(stored)
	replica := called(b, "--webhook-cert-lifetime=5s")
	b.Must(replica.Start())
	expiry := func() time.Time {
		seconds, err := replica.Metric("moorage_certificate_expiry_timestamp_seconds", `certificate="serving"`)
		b.Must(err)
		return time.Unix(int64(seconds), 0)
	}

	first := expiry()
	b.Until("the first certificate to expire", func() bool {
		claim := doubtful(b)
		claim.Name, claim.GenerateName = "", "data-"
		b.Create(claim)
		b.Delete(claim)
		return time.Now().After(first)
	})
	wantAgreement(b, replica)
	b.Eventually("the metric to tell of the certificate that is served", func() error {
		cert, err := served(replica, caBundle(b))
		if err == nil && (!cert.NotAfter.Equal(expiry()) || !cert.NotAfter.After(first)) {
			return fmt.Errorf("it expires at %s, and the metric says %s", cert.NotAfter, expiry())
		}
		return err
	})
}

func rotationUnderLoad(t *testing.T, b *bed.Bed) {
	const webhookTimeout = 2 * time.Second
	replicas, stored := together(b, 2), secret()
	for _, rotate := range []func(){
		func() { b.Update(stored, func() { stored.Data["ca.crt"] = aged(b, stored.Data) }) },
		func() { b.Update(stored, func() { delete(stored.Data, "ca.key") }) },
		func() { b.Delete(stored) },
	} {
		wantAgreement(b, replicas...)
		b.Get(stored)
		old := stored.DeepCopy().Data
		b.Until("the caBundle to be the Secret's", func() bool { return bytes.Equal(caBundle(b), old["ca.crt"]) })
		stop, stream := make(chan struct{}), make(chan error, 1)
		go func() {
			var err error
			for err == nil {
				select {
				case <-stop:
					stream <- nil
					return
				default:
				}
				// A call that timed out on a busy machine says nothing of certificates.
				if start, a := time.Now(), try(b, doubtful(b)); !a.seenByBoth() && time.Since(start) < webhookTimeout {
					err = fmt.Errorf("a claim missed the webhook: %s", a)
				}
			}
			stream <- err
		}()

		rotate()
		b.Eventually("the new CA to be served and registered", func() error {
			now := secret()
			pending := b.Refresh(now)
			for _, replica := range replicas {
				// An API server may hold the caBundle of either time.
				for _, bundle := range [][]byte{old["ca.crt"], caBundle(b)} {
					_, err := served(replica, bundle)
					b.Must(err)
				}
				pending = errors.Join(pending, serves(replica, now.Data["ca.crt"], now.Data))
			}
			if bytes.Equal(now.Data["tls.crt"], old["tls.crt"]) || !bytes.Equal(caBundle(b), now.Data["ca.crt"]) {
				return errors.New("the certificate or the caBundle is still the old one")
			}
			return pending
		})
		close(stop)
		if err := <-stream; err != nil {
			t.Error(err)
		}
	}
}

func mount(b *bed.Bed, dir string) map[string][]byte {
	files := issue(b, time.Now().Add(-time.Hour), time.Now().Add(time.Hour))
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		b.Must(os.WriteFile(filepath.Join(dir, name), files[name], 0o600))
	}
	return files
}

func mountedDirectory(t *testing.T, b *bed.Bed) {
	dir := t.TempDir()
	if result := b.Command("run", "--components=webhook", "--webhook-cert-dir="+dir, "--health-probe-bind-address=0",
		"--metrics-bind-address=0"); result.ExitCode == 0 || !strings.Contains(result.Stderr, "tls.crt") {
		t.Errorf("with an empty directory, moorage ended with %+v, want an error that names the missing file", result)
	}
	files, replica := mount(b, dir), called(b, "--webhook-cert-dir="+dir)
	b.Must(replica.Start())

	b.Must(os.WriteFile(filepath.Join(dir, "tls.key"), []byte("half written"), 0o600))
	b.Until("the bad key to be logged", func() bool { return strings.Contains(replica.Log(), "PEM data in key input") })
	b.Must(serves(replica, caBundle(b), files))

	files = mount(b, dir)
	b.Eventually("the new files to be served and trusted", func() error { return serves(replica, caBundle(b), files) })
	wantCalled(b)
	awaitStatus(b, replica, "/mutate", http.StatusForbidden)
	if b.Refresh(secret()) == nil {
		t.Error("a Secret was made though the certificate is mounted")
	}
}

func injectedCA(t *testing.T, b *bed.Bed) {
	dir := t.TempDir()
	files := mount(b, dir)
	replica := called(b, "--webhook-cert-dir="+dir, "--webhook-inject-ca-from=moorage-system/webhook")
	b.Must(replica.Launch())
	wantUnready(b, replica, "caBundle")

	first, second := mutating(), validating()
	b.Get(first)
	if first.Annotations["cert-manager.io/inject-ca-from"] != "moorage-system/webhook" || len(caBundle(b)) > 0 {
		t.Fatalf("the registration does not leave the caBundle to the injector: %+v", first)
	}
	b.Update(first, func() {
		for i := range first.Webhooks {
			first.Webhooks[i].ClientConfig.CABundle = files["ca.crt"]
		}
	})
	b.Update(second, func() {
		for i := range second.Webhooks {
			second.Webhooks[i].ClientConfig.CABundle = files["ca.crt"]
		}
	})
	b.Must(replica.WaitReady())
	wantCalled(b)
}
