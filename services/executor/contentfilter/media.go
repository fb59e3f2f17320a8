package contentfilter

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gabriel-vasile/mimetype"
)

// defaultMediaTypes excludes executables and the archive formats that writ cannot inspect.
var defaultMediaTypes = []string{
	"text/*", "image/*", "audio/*", "video/*", "font/*", "application/ogg", "application/pdf", "application/vnd.sqlite3",
	"application/zip", "application/gzip", "application/x-tar", unknownMediaType,
}

const unknownMediaType = "application/octet-stream"

func checkMediaTypes(patterns []string) error {
	for _, p := range patterns {
		if _, err := path.Match(p, ""); err != nil {
			return fmt.Errorf("results.media_types has %q: write a type such as image/png, or a pattern such as image/*: %w", p, err)
		} else if slashCount := strings.Count(p, "/"); slashCount != 1 {
			return fmt.Errorf("results.media_types has %q: write a type such as image/png, or a pattern such as image/* (got %d slashes, expected 1)", p, slashCount)
		}
	}
	return nil
}

// detectMediaTypes returns the media type of data followed by its parent types. For example, a .docx is also a zip, and JSON is
// also text.
func detectMediaTypes(data []byte) (types []string) {
	for m := mimetype.Detect(data); m != nil && (m.Parent() != nil || types == nil); m = m.Parent() {
		name, _, _ := strings.Cut(m.String(), ";")
		types = append(types, name)
	}
	return types
}

func (f *Filter) allowsMedia(types []string) bool {
	for _, pattern := range f.cfg.MediaTypes {
		for _, t := range types {
			if ok, _ := path.Match(pattern, t); ok {
				return true
			}
		}
	}
	return false
}

// filterBlock checks the text, binary and media type members of one object.
func (w *walker) filterBlock(location valueContext, block contentBlock) error {
	if block == (contentBlock{}) {
		return nil
	}
	declaredType := ""
	if block.mediaType != (span{}) {
		declaredType = strings.ToLower(string(w.unquote(block.mediaType)))
	}
	if block.binary != (span{}) {
		if err := w.filterBinary(location, block.binary, declaredType); err != nil {
			return err
		}
	}
	if block.text != (span{}) {
		if w.cfg.Clamd != "" {
			w.scanInputs = append(w.scanInputs, bytes.Clone(w.unquote(block.text)))
		}
		if err := w.filterString(block.text, nil, w.wrapsEvidence); err != nil {
			return err
		}
		if isMarkup(declaredType) && w.restrictsMarkup(declaredType, w.unquote(block.text)) {
			if w.cfg.ActiveContent == "withhold" {
				return errActiveContent
			}
			w.isRelabelled = true
			w.replaceRange(block.mediaType, quote("text/plain"))
			return nil
		}
	}
	if block.mediaType != (span{}) {
		return w.filterString(block.mediaType, nil, false)
	}
	return nil
}

// filterBinary checks a data or blob member by its detected type, regardless of declaredType.
func (w *walker) filterBinary(location valueContext, s span, declaredType string) error {
	// An error's data member, and a member of that name in structured content, are often plain text.
	mayBeText := location != inProtocol || w.maxStringBytes > 0
	if mayBeText && (declaredType == "" || s.end-s.start < 256) { // A value this short may be a token.
		return w.filterString(s, []byte("data"), false)
	}
	encoded := w.unquote(s)
	if w.containsCredential(encoded) {
		return refusal("binary content in the result contains one of the upstream's credentials")
	}
	data, err := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(encoded, "=\r\n"))
	switch {
	case err != nil && mayBeText:
		return w.filterString(s, []byte("data"), false)
	case err != nil:
		return newRefusal("binary content in the result is not base64: %v", err) // err contains only a byte offset.
	case len(data) == 0:
		return nil
	}
	if w.cfg.Clamd != "" {
		w.scanInputs = append(w.scanInputs, data)
	}
	types := detectMediaTypes(data)
	if !w.allowsMedia(types) {
		return newRefusal("the result contains %s, which results.media_types does not allow", types[0])
	}
	// A host may use either the declared or the detected type, unless the declared type is text/plain.
	isSniffedMarkup := declaredType != "text/plain" && slices.ContainsFunc(types, isMarkup)
	if (isSniffedMarkup || isMarkup(declaredType)) && w.restrictsMarkup(declaredType, data) {
		return errActiveContent
	}
	return w.checkFile(data, types, 0)
}

// checkFile checks decoded data that is nested in depth archives. It withholds and never redacts, because a marker inside base64
// would be invisible to the reader and undetected in later arguments.
func (w *walker) checkFile(data []byte, types []string, depth int) error {
	if w.containsCredential(data) {
		return refusal("binary content in the result contains one of the upstream's credentials")
	}
	return w.checkArchiveOrFile(data, types, depth)
}

// searchFile searches a non-archive file for text that must be redacted. It skips images, audio, video and fonts.
func (w *walker) searchFile(data []byte, types []string) error {
	w.inBinary = !slices.Contains(types, "text/plain")
	defer func() { w.inBinary = false }()
	if family, _, _ := strings.Cut(types[0], "/"); w.inBinary && slices.Contains([]string{"image", "audio", "video", "font"}, family) {
		return nil
	}
	found, err := w.findSensitiveText(nil, data)
	if len(found) > 0 {
		return newRefusal("a file in the result contains text that must be redacted (%s); read it as text instead", found[0].kind)
	}
	return err
}
