package kubeletstats

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/records/usage"
)

const (
	at     = `"time":"2026-01-01T00:00:00Z",`
	bytes  = `"capacityBytes":1000,"usedBytes":700,"availableBytes":250,`
	inodes = `"inodes":100,"inodesUsed":10,"inodesFree":90,`
)

var mounts = []Mount{{"pod",
	&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}}}}

func entry(pod, namespace, figures string) string {
	return fmt.Sprintf(`{"podRef":{"uid":%q},"containers":[{"name":"db"}],"volume":[{"name":"tmp"},`+
		`{%s"pvcRef":{"namespace":%q,"name":"data"}}]}`, pod, figures, namespace)
}

func summary(entries ...string) io.Reader {
	return strings.NewReader(`{"node":{"pods":[1]},"pods":[` + strings.Join(entries, ",") + `],"later":1}`)
}

func TestRead(t *testing.T) {
	later := `"time":"2026-01-01T00:01:00Z","capacityBytes":1000,"usedBytes":800,"availableBytes":150,`
	good := usage.Meter{Used: 700, Free: 250}
	for name, c := range map[string]struct {
		summary       io.Reader
		bytes, inodes usage.Meter
	}{
		"whole":          {summary(entry("pod", "shop", at+bytes+inodes)), good, usage.Meter{Used: 10, Free: 90}},
		"without inodes": {summary: summary(entry("pod", "shop", at+bytes)), bytes: good},
		"free inodes missing": {
			summary: summary(entry("pod", "shop", at+bytes+`"inodes":100,"inodesUsed":10,`)), bytes: good,
		},
		"the newest counts": {
			summary: summary(entry("pod", "shop", later), entry("pod", "shop", at+bytes)),
			bytes:   usage.Meter{Used: 800, Free: 150},
		},
		"no pods":            {summary: strings.NewReader(`{"pods":null}`)},
		"another node's pod": {summary: summary(entry("other", "shop", at+bytes))},
		"another namespace":  {summary: summary(entry("pod", "bank", at+bytes))},
		"no time":            {summary: summary(entry("pod", "shop", bytes))},
		"free bytes missing": {summary: summary(entry("pod", "shop", at+`"capacityBytes":1000,"usedBytes":700,`))},
		"more used than there is": {
			summary: summary(entry("pod", "shop", at+`"capacityBytes":1000,"usedBytes":1001,"availableBytes":0,`)),
		},
		"too large to add": {summary: summary(entry("pod", "shop",
			at+`"capacityBytes":18446744073709551615,"usedBytes":18446744073709551615,"availableBytes":0,`))},
	} {
		t.Run(name, func(t *testing.T) {
			samples, err := Read(c.summary, mounts)
			var got Sample
			if len(samples) > 0 {
				got = samples[0]
			}
			if err != nil || len(samples) > 1 || got.Bytes != c.bytes || got.Inodes != c.inodes {
				t.Errorf("got %+v, %v", samples, err)
			}
		})
	}
}

func TestReadRefusesMalformedAnswers(t *testing.T) {
	good := entry("pod", "shop", at+bytes)
	for _, text := range []string{
		"", "<html>", "[]", `{"pods":{}}`, `{"pods":[` + good, `{"pods":[` + good + `,7]}`,
		`{"pods":[{"volume":[{"usedBytes":-1}]}]}`, `{"node":` + strings.Repeat("[", 100_000),
	} {
		if samples, err := Read(strings.NewReader(text), mounts); err == nil || samples != nil {
			t.Errorf("%.60q gave %+v, %v", text, samples, err)
		}
	}
}

// endless repeats a text for ever, and counts what is read.
type endless struct {
	text string
	read int
}

func (e *endless) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(buffer)
	return len(buffer), nil
}

func TestReadStopsAtItsLimits(t *testing.T) {
	for _, c := range []struct {
		start, repeated string
		most            int
	}{
		{`{"pods":[`, `{"podRef":{"uid":"0123456789"}},`, maxSummary}, {`{"pods":[{"volume":[`, `{},`, maxEntry},
		{`{"`, `a`, maxEntry}, {`{"node":`, ` `, maxEntry},
	} {
		rest := &endless{text: c.repeated}
		_, err := Read(io.MultiReader(strings.NewReader(c.start), rest), mounts)
		if !errors.Is(err, ErrTooLarge) || rest.read > c.most+4096 {
			t.Errorf("%s%s... gave %v after %d bytes", c.start, c.repeated, err, rest.read)
		}
	}
}

func FuzzRead(f *testing.F) {
	whole, _ := io.ReadAll(summary(entry("pod", "shop", at+bytes+inodes)))
	f.Add(string(whole))
	f.Fuzz(func(t *testing.T, text string) {
		samples, _ := Read(strings.NewReader(text), mounts)
		for _, s := range samples {
			if s.Claim != mounts[0].Claim || !s.Known() || s.Fraction() < 0 || s.Fraction() > 1 {
				t.Errorf("got %+v", s)
			}
		}
	})
}
