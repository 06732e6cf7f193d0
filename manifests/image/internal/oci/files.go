package oci

import (
	"archive/tar"
	"io"
	"path"
)

// File is an entry of a file system, owned by root. Its path has no leading slash.
type File struct {
	header  tar.Header
	content []byte
}

// Regular is a file with content.
func Regular(path string, mode int64, content []byte) File {
	return File{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: mode, Size: int64(len(content))}, content}
}

// Directory is a directory entry. WriteTar adds parent directories itself, so only an empty directory needs one. It
// must come before the files that it contains.
func Directory(path string, mode int64) File {
	return File{header: tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: mode}}
}

// Symlink is a symbolic link.
func Symlink(path, target string) File {
	return File{header: tar.Header{Typeflag: tar.TypeSymlink, Name: path, Mode: 0o777, Linkname: target}}
}

// WriteTar writes the files in order. It adds their parent directories, whose modes would otherwise be up to the
// runtime.
func WriteTar(w io.Writer, files []File) error {
	archive, written := tar.NewWriter(w), map[string]bool{".": true, "/": true}
	var write func(File) error
	write = func(file File) error {
		if parent := path.Dir(file.header.Name); !written[parent] {
			if err := write(Directory(parent, 0o755)); err != nil {
				return err
			}
		}
		written[file.header.Name] = true
		if err := archive.WriteHeader(&file.header); err != nil {
			return err
		}
		_, err := archive.Write(file.content)
		return err
	}
	for _, file := range files {
		if err := write(file); err != nil {
			return err
		}
	}
	return archive.Close()
}
