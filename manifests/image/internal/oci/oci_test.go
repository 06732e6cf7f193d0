package oci

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestParseName(t *testing.T) {
	for text, want := range map[string]string{
		"moorage":                       "docker.io/library/moorage:latest",
		" localhost/moorage:v1\r\n":     "localhost/moorage:v1",
		"example.com:5000/team/moorage": "example.com:5000/team/moorage:latest",
	} {
		if got, err := ParseName(text); err != nil || got.String() != want {
			t.Errorf("%q: got %v, %v, want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "Moorage", "a b", "moorage:v1+dirty", "moorage@" + digest.FromString("").String()} {
		if got, err := ParseName(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestArchiveLeadsFromItsIndexToTheFiles(t *testing.T) {
	name, err := ParseName("localhost/app:v1")
	must(t, err)
	image := Image{Name: name, Architecture: "arm64", Config: v1.ImageConfig{User: "7"}, Files: []File{
		Regular("usr/bin/app", 0o755, []byte("code")), Symlink("usr/bin/alias", "app"), Directory("tmp", 0o1777),
	}}
	var archive, again bytes.Buffer
	sum, err := image.Archive(&archive)
	must(t, err)
	_, err = image.Archive(&again)
	must(t, err)
	if !bytes.Equal(archive.Bytes(), again.Bytes()) {
		t.Error("two archives of one image differ")
	}

	_, files := untar(t, archive.Bytes())
	blob := func(d v1.Descriptor) []byte {
		content := files["blobs/sha256/"+d.Digest.Encoded()]
		if digest.FromBytes(content) != d.Digest || int64(len(content)) != d.Size {
			t.Fatalf("no blob matches %+v", d)
		}
		return content
	}
	index := decode[v1.Index](t, files["index.json"]).Manifests[0]
	manifest := decode[v1.Manifest](t, blob(index))
	config := decode[v1.Image](t, blob(manifest.Config))
	zip, err := gzip.NewReader(bytes.NewReader(blob(manifest.Layers[0])))
	must(t, err)
	layer, err := io.ReadAll(zip)
	must(t, err)

	if index.Digest != sum || index.Annotations[containerdName] != "localhost/app:v1" {
		t.Errorf("the digest is %s, and the index has %+v", sum, index)
	}
	if config.Architecture != "arm64" || config.Config.User != "7" || config.RootFS.DiffIDs[0] != digest.FromBytes(layer) {
		t.Errorf("the configuration is %+v", config)
	}
	docker := decode[[]dockerManifest](t, files["manifest.json"])[0]
	if !bytes.Equal(files[docker.Config], blob(manifest.Config)) ||
		!bytes.Equal(files[docker.Layers[0]], blob(manifest.Layers[0])) {
		t.Errorf("Docker would load another image: %+v", docker)
	}
	listing, _ := untar(t, layer)
	want := []string{"usr 755 ", "usr/bin 755 ", "usr/bin/app 755 code", "usr/bin/alias 777 app", "tmp 1777 "}
	if diff := cmp.Diff(want, listing); diff != "" {
		t.Error(diff)
	}
}

func untar(t *testing.T, archive []byte) (listing []string, files map[string][]byte) {
	files = map[string][]byte{}
	for reader := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return listing, files
		}
		must(t, err)
		files[header.Name], err = io.ReadAll(reader)
		must(t, err)
		listing = append(listing, fmt.Sprintf("%s %o %s%s", header.Name, header.Mode, header.Linkname, files[header.Name]))
	}
}

func decode[T any](t *testing.T, content []byte) (document T) {
	t.Helper()
	must(t, json.Unmarshal(content, &document))
	return document
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
