package bundle

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// roundTrip writes a bundle that has a text in each place for free text, and returns what it reads from those places.
func roundTrip(t *testing.T, text string) map[string]string {
	const own, annotation = "moorage-system", "moorage.dev/recycle-error"
	settings := config.Defaults(own)
	settings.Provision.TagEntries = []string{"note=" + text}
	settingsText, err := published.Encode(settings)
	if err != nil {
		t.Fatal(err)
	}
	record, err := json.Marshal(map[string]string{"evidence": text})
	if err != nil {
		t.Fatal(err)
	}
	meta := metav1.ObjectMeta{Name: "x", Annotations: map[string]string{annotation: text}}
	f := facts.Of(cache.New(
		&corev1.PersistentVolume{ObjectMeta: meta},
		&corev1.PersistentVolumeClaim{
			ObjectMeta: meta, Status: corev1.PersistentVolumeClaimStatus{
				Conditions: []corev1.PersistentVolumeClaimCondition{{Message: text}},
			},
		},
		&storagev1.VolumeAttachment{
			ObjectMeta: meta, Status: storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: text}},
		},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: published.ConfigMapName},
			Data:       map[string]string{published.Key: settingsText},
		},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: history.ConfigMapName},
			Data:       map[string]string{"record": string(record)},
		},
	), facts.Extent{Own: own})
	f.Events.Set("", []corev1.Event{{InvolvedObject: corev1.ObjectReference{Kind: "Pod"}, Message: text}})
	path := filepath.Join(t.TempDir(), "bundle.zip")
	if err := writeBundle(path, f, ""); err != nil {
		t.Fatal(err)
	}
	f, err = facts.ReadBundle(path)
	if err != nil {
		t.Fatalf("with %q: %v", text, err)
	}
	var stored struct{ Evidence string }
	if err := json.Unmarshal([]byte(f.ConfigMaps.Get(own, history.ConfigMapName).Data["record"]), &stored); err != nil ||
		!f.Installed {
		t.Fatalf("with %q, the history or the settings are damaged: %v, %q", text, err, f.Notes)
	}
	return map[string]string{
		"an event": f.Events.In("")[0].Message, "a condition": f.Claims.Get("", "x").Status.Conditions[0].Message,
		"an attach error": f.Attachments.Get("", "x").Status.AttachError.Message,
		"an annotation":   f.Volumes.Get("", "x").Annotations[annotation],
		"the history":     stored.Evidence, "the settings": strings.TrimPrefix(f.Settings.Provision.TagEntries[0], "note="),
	}
}

// Each secret is made of ZZ and QQ, and none of that may be left. The word kept must be.
func TestSecretsAreMasked(t *testing.T) {
	for _, text := range []string{
		`mount smb://app:ZZ&QQ@filer/kept`, `smb://app@corp:ZZ@a/QQ@filer kept`, `mount //app:ZZ<QQ@filer/kept`,
		`https://ZZQQ@kept/repo`,
		`dial app:ZZQQ@tcp(kept)`, `{"url":"smb:\/\/app:ZZ\/QQ@kept"} x`, `-o username=app%ZZQQ,vers=kept`,
		`password=ZZ<QQ kept`, `-o pass=ZZ,QQ,vers=kept`, `DB_PASSWORD2=ZZ\QQ kept`, `password=ZZ"QQ kept`,
		`Pwd=ZZQQ;Server=kept`,
		`password="ZZ QQ" kept`, `password='ZZ QQ' kept`, `password="ZZ\" QQ" kept`, `kept password="ZZ QQ`,
		`password = ZZQQ kept`,
		`got {"password": "ZZ QQ", "user": "kept"}`, `{"password":"ZZ QQ","user":"kept"}`, `{'secretKey': 'ZZ QQ'} kept`,
		`body "{\"password\":\"ZZ \\\" QQ\",\"user\":\"kept\"}"`, `"{\\\"token\\\": \\\"ZZ QQ\\\"}" kept`,
		`password: ZZQQ kept`, `map[token:ZZQQ user:kept]`, `Password:[ZZ QQ] kept`,
		`failed to get secret: password: ZZQQ kept`,
		`run --password ZZQQ kept`, `run --client-secret 'ZZ QQ' kept`, `["--password", "ZZ QQ", "kept"]`,
		`args ["--token","ZZQQ"] kept`,
		`https://kept/a?sv=1&sig=ZZ%2BQQ`, `https://kept/a?sv=1\u0026sig=ZZQQ`, `kept?a%3D1%26sig%3DZZQQ`,
		`kept?temp_url_sig=ZZQQ`,
		`https://a/b?X-Amz-Credential=ZZ%2Fs3&X-Amz-Signature=QQ&X-Amz-Security-Token=ZZ&x=kept`,
		"Authorization: Basic ZZQQ\nkept", `sent Bearer ZZ.QQ kept`, `{"Authorization":["Custom ZZ QQ"]} kept`,
		`X-Auth-Token: ZZQQ kept`,
		`AWS_SECRET_ACCESS_KEY=ZZ/QQ kept`, `accessKeyId: ZZQQ kept`, `AKIAZZQQZZQQZZQQZZQQ is kept`,
		`eyJZZZZZZZZ.eyJQQQQQQQQ.ZZ is kept`,
		"-----BEGIN RSA PRIVATE KEY-----\nZZ\nQQ\n-----END RSA PRIVATE KEY----- kept",
		`kept -----BEGIN PRIVATE KEY-----\nZZ\nQQ`,
		`-o name=kept,secret=ZZ+QQ==`, `rbd map --id kept --key=ZZQQ==`, "[client.kept]\n\tkey = ZZQQ==",
		`rbd --key ZZQQ kept`,
		`<Password>ZZ QQ</Password> kept`,
	} {
		for place, got := range roundTrip(t, text) {
			if strings.Contains(got, "ZZ") || strings.Contains(got, "QQ") || !strings.Contains(got, "kept") {
				t.Errorf("in %s, %q became %q", place, text, got)
			}
		}
	}
}

func TestOtherTextIsKept(t *testing.T) {
	for _, text := range []string{
		`MountVolume.SetUp failed for volume "api-token" : secret "db" not found`,
		`failed to retrieve credentials: failed to refresh`,
		`kmsKeyId=1234 bypass=true <a> & b`, `pulling example.com:5000/app:v1@sha256:abc from https://example.com:443/v2`,
		`arn:aws:secretsmanager:us-east-1:1:secret:db`, `{"key":"topology.kubernetes.io/zone"}`, `aws://us-east-1a/vol-1`,
		`UnauthorizedOperation: Encoded authorization failure message`,
	} {
		for place, got := range roundTrip(t, text) {
			if got != text {
				t.Errorf("in %s, %q became %q", place, text, got)
			}
		}
	}
}
