package tools

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const program = "#!/bin/sh\necho released\n"

// releases serves a program with the checksum of other text, to a machine that has no conda and an empty cache.
func releases(t *testing.T, summed string) *httptest.Server {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("MOORAGE_TOOLS", t.TempDir())
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("K8S_VERSION", " V1.33.4 ")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasPrefix(r.URL.Path, "/v1.33.4/bin/linux/"):
			http.NotFound(w, r)
		case strings.HasSuffix(r.URL.Path, ".sha256"):
			fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte(summed)))
		default:
			fmt.Fprint(w, program)
		}
	}))
	t.Cleanup(site.Close)
	return site
}

func TestAReleaseIsDownloadedOnce(t *testing.T) {
	site := releases(t, program)
	for range 2 {
		path, err := kubernetesFrom(t.Context(), site.URL, "kubectl")
		if err != nil {
			t.Fatal(err)
		}
		if output, err := exec.Command(path).Output(); string(output) != "released\n" {
			t.Fatalf("the download printed %q: %v", output, err)
		}
		site.Close()
	}
}

func TestAWrongChecksumIsNeverCached(t *testing.T) {
	site := releases(t, "something else")
	for range 2 {
		if path, err := kubernetesFrom(t.Context(), site.URL, "kubectl"); err == nil ||
			!strings.Contains(err.Error(), "published checksum") {
			t.Fatalf("got %q and %v, want a refusal", path, err)
		}
	}
}

func TestOwnProgramsComeFirst(t *testing.T) {
	site, own := releases(t, program), filepath.Join(t.TempDir(), "kubectl")
	if err := os.WriteFile(own, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBEBUILDER_ASSETS", filepath.Dir(own))
	if path, err := kubernetesFrom(t.Context(), site.URL, "kubectl"); path != own {
		t.Errorf("got %q and %v, want %s", path, err, own)
	}
	if _, err := kubernetesFrom(t.Context(), site.URL, "kube-scheduler"); err != nil {
		t.Errorf("a program that the directory lacks: %v", err)
	}
}

func TestAPartialVersionIsRefused(t *testing.T) {
	t.Setenv("K8S_VERSION", "1.33")
	if version, err := KubernetesVersion(); err == nil || !strings.Contains(err.Error(), "K8S_VERSION") {
		t.Errorf("got %q and %v, want an error that names the variable", version, err)
	}
}
