package facts

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhatIsNoBundleIsNamed(t *testing.T) {
	for want, file := range map[string]struct {
		name, text string
		size       uint64
	}{
		"it has no facts.json":  {"notes.txt", "", 0},
		"more than 512 MiB":     {"facts.json", "", 1 << 40},
		"it has format 2":       {"facts.json", `{"version": 2, "pods": 7}`, 0},
		"it has format 0":       {"facts.json", `{}`, 0},
		"unexpected end":        {"facts.json", `{"version": 1`, 0},
		"exceeded max depth":    {"facts.json", strings.Repeat("[", 20000), 0},
		"this is a bundle, wri": {"facts.json", "{\"version\": 1,\r\n\"pods\": [null]}", 0},
	} {
		var packed bytes.Buffer
		archive, size := zip.NewWriter(&packed), uint64(len(file.text))
		entry, err := archive.CreateRaw(&zip.FileHeader{
			Name: file.name, CRC32: crc32.ChecksumIEEE([]byte(file.text)), CompressedSize64: size,
			UncompressedSize64: max(size, file.size),
		})
		if err == nil {
			_, err = entry.Write([]byte(file.text))
		}
		path := filepath.Join(t.TempDir(), "bundle.zip")
		if err := errors.Join(err, archive.Close()); err != nil || os.WriteFile(path, packed.Bytes(), 0o600) != nil {
			t.Fatal(err)
		}
		f, err := ReadBundle(path)
		if got := fmt.Sprint(err); err != nil && !strings.Contains(got, want) ||
			err == nil && !strings.Contains(fmt.Sprint(f.Notes), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
