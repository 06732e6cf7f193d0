package names

import (
	"strings"
	"testing"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func TestParseObject(t *testing.T) {
	for text, want := range map[string]string{
		"pod/a": "pod/a", "PO/A": "pod/a", " pvc / a\r": "pvc/a", "persistentvolumes|a": "pv/a",
		"no/ip-10-0-0-1.ec2.internal": "node/ip-10-0-0-1.ec2.internal",
		"":                            "write pod/NAME", "a": "write pod/NAME", "pod": "not the name of a pod",
		"pod/ns/a": "with -n",
		"pod|a|b":  "not the name", "pv/\x1b": `"\x1b"`,
	} {
		object, err := ParseObject(strings.Split(text, "|")...)
		if err == nil && object.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %s, %v", text, object, err)
		}
	}
}

func TestParseNameAndDestination(t *testing.T) {
	for text, want := range map[string]string{
		"pv/a": "a", " PersistentVolume/a.b\r\n": "a.b", "a": "a", "pvc/a": "", "pv/": "", "pv/../a": "",
	} {
		if got, err := ParseName(diagnosis.Volume, text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, test := range []struct{ text, namespace, want string }{
		{"shop/data ", "", "shop/data"}, {"data", "shop", "shop/data"}, {"shop/data", "shop", "shop/data"},
		{"data", "", ""}, {"", "shop", ""}, {"shop/data", "lab", ""}, {"a/b/c", "", ""},
	} {
		if got, err := ParseDestination(test.text, test.namespace); (err == nil) != (test.want != "") ||
			err == nil && got.String() != test.want {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}
