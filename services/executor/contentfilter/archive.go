package contentfilter

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

const (
	errCorruptArchive     = refusal("an archive in the result is corrupt or encrypted, so it cannot be checked")
	errUnsupportedArchive = refusal("an archive in the result uses an unsupported compression format, so it cannot be checked")
	errPathTraversal      = refusal("an archive in the result has an entry whose path is outside the extraction directory")
)

// checkArchiveOrFile checks the entries of data if it is an archive, and searches data otherwise. Sizes are measured during
// decompression, never read from headers. Nothing is written to disk.
func (w *walker) checkArchiveOrFile(data []byte, types []string, depth int) error {
	var checkArchive func([]byte, int) error
	switch {
	case slices.Contains(types, "application/zip"):
		checkArchive = w.checkZip
	case slices.Contains(types, "application/gzip"):
		checkArchive = w.checkGzip
	case slices.Contains(types, "application/x-tar"):
		checkArchive = w.checkTar
	case depth > 0 && slices.ContainsFunc(types, isUnsupportedArchive):
		return errUnsupportedArchive
	default:
		return w.searchFile(data, types)
	}
	if depth == w.cfg.Archives.MaxDepth {
		return newRefusal("archives in the result are nested more than %d deep (results.archives.max_depth)", depth)
	}
	return checkArchive(data, depth+1)
}

func isUnsupportedArchive(mediaType string) bool {
	return slices.Contains([]string{"application/x-7z-compressed", "application/vnd.rar", "application/x-rar-compressed", "application/x-xz", "application/x-bzip2", "application/zstd"}, mediaType)
}

func (w *walker) checkGzip(data []byte, depth int) error {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return errCorruptArchive
	}
	return w.checkEntry("", r, false, depth)
}

func (w *walker) checkZip(data []byte, depth int) error {
	z, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return errCorruptArchive
	}
	for _, f := range z.File {
		r, err := f.Open()
		if errors.Is(err, zip.ErrAlgorithm) && f.Flags&1 == 0 {
			return errUnsupportedArchive
		} else if err != nil || f.Flags&1 != 0 {
			return errCorruptArchive
		}
		if err := errors.Join(w.checkEntry(f.Name, r, f.Mode()&fs.ModeSymlink != 0, depth), r.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) checkTar(data []byte, depth int) error {
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		h, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return errCorruptArchive
		case h.Typeflag == tar.TypeLink && escapesRoot("", h.Linkname):
			return errPathTraversal
		case h.Typeflag == tar.TypeSymlink:
			err = w.checkEntry(h.Name, strings.NewReader(h.Linkname), true, depth)
		default:
			err = w.checkEntry(h.Name, r, false, depth)
		}
		if err != nil {
			return err
		}
	}
}

// checkEntry checks one archive entry. If isSymlink is set, r yields the link target.
func (w *walker) checkEntry(name string, r io.Reader, isSymlink bool, depth int) error {
	limits := w.cfg.Archives
	if w.entryCount++; w.entryCount > limits.MaxEntries {
		return newRefusal("archives in the result have more than %d entries (results.archives.max_entries)", limits.MaxEntries)
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(limits.MaxBytes-w.unpackedBytes)+1))
	w.unpackedBytes += len(data)
	switch {
	case w.unpackedBytes > limits.MaxBytes:
		return newRefusal("archives in the result unpack to more than %d bytes (results.archives.max_bytes)", limits.MaxBytes)
	case err != nil:
		return errCorruptArchive
	case escapesRoot("", name) || isSymlink && escapesRoot(path.Dir(name), string(data)):
		return errPathTraversal
	}
	return w.checkFile(data, detectMediaTypes(data), depth)
}

// escapesRoot reports whether name, resolved from dir, is outside the extraction directory on any operating system.
func escapesRoot(dir, name string) bool {
	name = strings.ReplaceAll(name, `\`, "/")
	return path.IsAbs(name) || len(name) > 1 && name[1] == ':' || strings.HasPrefix(path.Join(dir, name)+"/", "../")
}
