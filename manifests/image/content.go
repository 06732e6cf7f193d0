package main

import (
	"encoding/pem"
	"fmt"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"moorage.dev/moorage/manifests/image/internal/oci"
)

// userID is given to the runtime as a number, since a kubelet cannot check runAsNonRoot against a name.
const userID = 65532

// config is repeated in the Dockerfile. A test checks that the two agree.
var config = v1.ImageConfig{
	User:       fmt.Sprintf("%d:%[1]d", userID),
	Env:        []string{"PATH=/usr/local/bin"},
	Entrypoint: []string{"/usr/local/bin/moorage"},
}

func imageFiles(binary []byte) []oci.File {
	return []oci.File{
		oci.Regular("etc/group", 0o644, fmt.Appendf(nil, "root:x:0:\nmoorage:x:%d:\n", userID)),
		oci.Regular("etc/passwd", 0o644, fmt.Appendf(nil, "root:x:0:0::/:\nmoorage:x:%d:%[1]d::/:\n", userID)),
		oci.Regular("etc/ssl/certs/ca-certificates.crt", 0o644, rootCertificates()),
		oci.Directory("tmp", 0o1777),
		oci.Regular("usr/local/bin/moorage", 0o755, binary),
	}
}

// rootCertificates returns Mozilla's root CAs at the version that go.mod pins, so that no CA from the build machine
// ends up in the image.
func rootCertificates() (text []byte) {
	for root := range bundle.Roots() {
		// Skip roots with constraints: a PEM file cannot say that a root is trusted only up to a date.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
