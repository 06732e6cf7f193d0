package tools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"moorage.dev/moorage/test/framework/process"
)

const (
	kubernetesVersion = "1.34.3"
	releaseSite       = "https://dl.k8s.io/release"

	// etcdModule pins the version. Packaged builds of etcd 3.4 send no watch progress, and watches then hang.
	etcdModule = "test/tools/etcd"
)

var releaseNumber = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// KubernetesVersion returns $K8S_VERSION, else the pinned version.
func KubernetesVersion() (string, error) {
	given := cmp.Or(strings.TrimSpace(os.Getenv("K8S_VERSION")), kubernetesVersion)
	version := strings.TrimPrefix(strings.ToLower(given), "v")
	if !releaseNumber.MatchString(version) {
		return "", fmt.Errorf("K8S_VERSION is %q: give a full release number, such as %s", given, kubernetesVersion)
	}
	return version, nil
}

// Kubernetes returns the path of kube-apiserver, kube-controller-manager, kube-scheduler, kubelet or kubectl. It comes
// from $KUBEBUILDER_ASSETS, else from conda-forge, else from Kubernetes' own release.
func Kubernetes(ctx context.Context, program string) (string, error) {
	return kubernetesFrom(ctx, releaseSite, program)
}

func kubernetesFrom(ctx context.Context, site, program string) (string, error) {
	if path, ok := asset(program); ok {
		return path, nil
	}
	version, err := KubernetesVersion()
	if err != nil {
		return "", err
	}
	dir, err := Conda(ctx, "kubernetes-server="+version, "kubernetes-client="+version)
	if errors.Is(err, ErrNoConda) {
		dir, err = cached(program+"-"+version, func(dir string) error {
			url := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", site, version, runtime.GOOS, runtime.GOARCH, program)
			return download(ctx, url, filepath.Join(dir, program))
		})
	}
	if err != nil {
		return "", fmt.Errorf("%w\nTo use your own %s, set KUBEBUILDER_ASSETS to its directory", err, program)
	}
	return filepath.Join(dir, program), nil
}

// Etcd returns the path of etcd: from $KUBEBUILDER_ASSETS, else built from its Go module.
func Etcd(ctx context.Context) (string, error) {
	if path, ok := asset("etcd"); ok {
		return path, nil
	}
	dir, err := builtFrom(ctx, etcdModule, "etcd", "go.etcd.io/etcd/server/v3")
	return filepath.Join(dir, "etcd"), err
}

// builtFrom returns the directory of programs that a module of the checkout pins. Output is a program's name, or "" for
// each its own.
func builtFrom(ctx context.Context, module, output, pattern string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	pins, err := os.ReadFile(filepath.Join(root, module, "go.mod"))
	if err != nil {
		return "", err
	}
	if source, err := os.ReadFile(filepath.Join(root, module, "main.go")); err == nil {
		pins = append(pins, source...)
	}
	return cached(fmt.Sprintf("%s-%.4x", filepath.Base(module), sha256.Sum256(pins)), func(dir string) error {
		return run(exec.CommandContext(ctx, "go", "-C", filepath.Join(root, module), "build", "-o", dir+"/"+output, pattern))
	})
}

// asset looks for one program, since envtest's bundles hold no scheduler and no controller manager.
func asset(program string) (string, bool) {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	path := filepath.Join(dir, program)
	return path, dir != "" && exists(path)
}

// download makes the file executable only once it matches the checksum that is published beside it.
func download(ctx context.Context, url, path string) error {
	published, err := process.Get(ctx, http.DefaultClient, url+".sha256")
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, hash), response.Body)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	got := hex.EncodeToString(hash.Sum(nil))
	if want := strings.Fields(published); len(want) == 0 || !strings.EqualFold(want[0], got) {
		return fmt.Errorf("%s has SHA-256 %s, but its published checksum is %.64q", url, got, published)
	}
	return os.Chmod(path, 0o755)
}
