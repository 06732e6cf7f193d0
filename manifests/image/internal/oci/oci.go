// Package oci writes a container image of one layer, with no daemon and no registry. The same input gives the same
// bytes.
package oci

import (
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // package digest needs it linked
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// containerdName is the annotation from which containerd takes an imported image's name.
const containerdName = "io.containerd.image.name"

// Name is an image's fully qualified name and tag, in the form that a kubelet looks up.
type Name struct{ reference.NamedTagged }

// ParseName reads a name as it is written in a pod. The tag is "latest" unless one is given.
func ParseName(text string) (Name, error) {
	named, err := reference.ParseNormalizedNamed(strings.TrimSpace(text))
	if err != nil {
		return Name{}, fmt.Errorf("%q is not an image name: %w", text, err)
	}
	if _, pinned := named.(reference.Digested); pinned {
		return Name{}, fmt.Errorf("%q has a digest, which follows from the content: give a tag", text)
	}
	return Name{reference.TagNameOnly(named).(reference.NamedTagged)}, nil
}

// Image is a Linux image.
type Image struct {
	Name Name
	// Architecture is a value of GOARCH.
	Architecture string
	Config       v1.ImageConfig
	Files        []File
}

// dockerManifest is for Docker before version 25, which does not read the OCI layout.
type dockerManifest struct {
	Config           string
	RepoTags, Layers []string
}

// Archive writes the image as a tar file that ctr, podman, skopeo and docker load, and returns its manifest's digest.
func (i Image) Archive(w io.Writer) (digest.Digest, error) {
	var compressed bytes.Buffer
	zip, diffID := gzip.NewWriter(&compressed), digest.Canonical.Digester()
	if err := errors.Join(WriteTar(io.MultiWriter(zip, diffID.Hash()), i.Files), zip.Close()); err != nil {
		return "", err
	}

	var l layout
	platform, version := v1.Platform{OS: "linux", Architecture: i.Architecture}, specs.Versioned{SchemaVersion: 2}
	layer := l.addBlob(v1.MediaTypeImageLayerGzip, compressed.Bytes())
	config := l.addBlob(v1.MediaTypeImageConfig, l.encode(v1.Image{
		Platform: platform, Config: i.Config, RootFS: v1.RootFS{Type: "layers", DiffIDs: []digest.Digest{diffID.Digest()}},
	}))
	manifest := l.addBlob(v1.MediaTypeImageManifest, l.encode(v1.Manifest{
		Versioned: version, MediaType: v1.MediaTypeImageManifest, Config: config, Layers: []v1.Descriptor{layer},
	}))
	manifest.Platform = &platform
	manifest.Annotations = map[string]string{containerdName: i.Name.String(), v1.AnnotationRefName: i.Name.Tag()}

	l.addFile(v1.ImageLayoutFile, l.encode(v1.ImageLayout{Version: v1.ImageLayoutVersion}))
	l.addFile(v1.ImageIndexFile,
		l.encode(v1.Index{Versioned: version, MediaType: v1.MediaTypeImageIndex, Manifests: []v1.Descriptor{manifest}}))
	docker := dockerManifest{blobPath(config), []string{reference.FamiliarString(i.Name)}, []string{blobPath(layer)}}
	l.addFile("manifest.json", l.encode([]dockerManifest{docker}))
	if l.err != nil {
		return "", l.err
	}
	return manifest.Digest, WriteTar(w, l.files)
}

// layout collects the files of an archive.
type layout struct {
	files []File
	err   error
}

func (l *layout) encode(document any) []byte {
	encoded, err := json.Marshal(document)
	l.err = errors.Join(l.err, err)
	return encoded
}

func (l *layout) addFile(name string, content []byte) {
	l.files = append(l.files, Regular(name, 0o644, content))
}

func (l *layout) addBlob(mediaType string, content []byte) v1.Descriptor {
	blob := v1.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(content), Size: int64(len(content))}
	l.addFile(blobPath(blob), content)
	return blob
}

func blobPath(blob v1.Descriptor) string {
	return path.Join(v1.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded())
}
