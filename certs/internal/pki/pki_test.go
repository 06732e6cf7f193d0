package pki

import (
	"bytes"
	"maps"
	"testing"
	"time"
)

const day = 24 * time.Hour

var (
	start = time.Unix(2e9, 0)
	want  = Want{Host: "moorage-webhook.moorage-system.svc", Lifetime: 90 * day, CALifetime: 365 * day}
)

// renew goes through the Secret's form, and checks that the result is sound and needs no second write.
func renew(t *testing.T, data map[string][]byte, served Set, want Want, now time.Time) (map[string][]byte, Change) {
	t.Helper()
	set, change, err := Parse(data).Renew(served, want, now)
	if err != nil {
		t.Fatal(err)
	}
	data, err = set.Encode()
	if err != nil {
		t.Fatal(err)
	}
	if err := accepts(data, data, want.Host, now); err != nil {
		t.Fatalf("after it %q, the certificate is refused: %v", change, err)
	}
	if _, again, _ := Parse(data).Renew(set, want, now); again != "" {
		t.Fatalf("after it %q, it at once %q", change, again)
	}
	return data, change
}

func accepts(client, server map[string][]byte, host string, now time.Time) error {
	return Parse(server).Serving.Verify(Parse(client).Trusted, host, now)
}

func TestEveryRenewalWorksInEitherOrder(t *testing.T) {
	data, _ := renew(t, nil, Set{}, want, start)
	changes := map[Change]int{}
	for now := start; now.Before(start.Add(3 * want.CALifetime)); {
		now = Parse(data).Due()
		next, change := renew(t, data, Parse(data), want, now)
		if change == "" {
			t.Fatalf("nothing is done at %s, when something is due", now)
		}
		if err := accepts(data, next, want.Host, now); err != nil {
			t.Errorf("after it %q, the old caBundle refuses the new certificate: %v", change, err)
		}
		if err := accepts(next, data, want.Host, now); err != nil {
			t.Errorf("after it %q, the new caBundle refuses the old certificate: %v", change, err)
		}
		data = next
		changes[change]++
	}
	if changes[NewCA] < 3 || changes[NewServing] < 3 || changes[DroppedCA] < 3 || len(Parse(data).Trusted) > 2 {
		t.Errorf("three lives of a CA saw %v, and left %d CAs trusted", changes, len(Parse(data).Trusted))
	}
}

func TestHealing(t *testing.T) {
	sound, _ := renew(t, nil, Set{}, want, start)
	other, _ := renew(t, nil, Set{}, want, start)
	with := func(key string, value []byte) map[string][]byte {
		data := maps.Clone(sound)
		data[key] = value
		return data
	}
	pasted := append([]byte("\uFEFF"), bytes.ReplaceAll(sound[ServingCert], []byte("\n"), []byte(" \r\n  "))...)
	for name, c := range map[string]struct {
		data   map[string][]byte
		after  time.Duration
		change Change
	}{
		"sound":                       {sound, day, ""},
		"pasted from an editor":       {with(ServingCert, pasted), day, ""},
		"deleted":                     {nil, day, NewCA},
		"certificate expired":         {sound, 100 * day, NewServing},
		"all expired":                 {sound, 400 * day, NewCA},
		"made by a clock that's fast": {sound, -day, NewCA},
		"certificate cut short":       {with(ServingCert, sound[ServingCert][:100]), day, NewServing},
		"another certificate's key":   {with(ServingKey, other[ServingKey]), day, NewServing},
		"another CA's key":            {with(CAKey, other[CAKey]), day, NewCA},
		"CA is garbage":               {with(CACert, []byte{0xff}), day, NewCA},
	} {
		t.Run(name, func(t *testing.T) {
			now := start.Add(c.after)
			healed, change := renew(t, c.data, Parse(sound), want, now)
			if change != c.change {
				t.Errorf("it %q, want %q", change, c.change)
			}
			if err := accepts(sound, healed, want.Host, now); err != nil && c.after == day {
				t.Errorf("the caBundle from before the damage refuses the new certificate: %v", err)
			}
		})
	}
}

func TestReplicasWithDifferentHostsSettle(t *testing.T) {
	byAddress := want
	byAddress.Host = "127.0.0.1"
	data, _ := renew(t, nil, Set{}, want, start)
	data, _ = renew(t, data, Set{}, byAddress, start)
	if _, change := renew(t, data, Set{}, want, start); change != "" {
		t.Errorf("the first replica again %q", change)
	}
}
