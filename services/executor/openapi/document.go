package openapi

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"writ/events/mcpwire"
)

const (
	// maxDescriptionBytes limits the total size of a description's files, as read and as converted to JSON.
	maxDescriptionBytes = 64 << 20
	// maxReferenceChain limits the consecutive references that lead to one object.
	maxReferenceChain = 32
)

// node is a JSON value in one file of a description. Its children are parsed on first use, so the parts that no selected operation
// refers to cost no memory and cause no error. All methods accept a nil node, which represents an absent value.
type node struct {
	raw []byte
	// file is the slash-separated path of the value's file, relative to the description's directory.
	file string
	// name is the value's member name or array index in its parent.
	name           string
	children       []*node
	childrenByName map[string]*node
}

func (n *node) getRaw() []byte {
	if n == nil {
		return nil
	}
	return n.raw
}

func (n *node) getKind() jsontext.Kind { return jsontext.Value(n.getRaw()).Kind() }

// listChildren returns the members of an object or the elements of an array, in source order.
func (n *node) listChildren() []*node {
	if n == nil {
		return nil
	}
	if n.childrenByName == nil {
		n.childrenByName = map[string]*node{}
		members := mcpwire.Split(n.raw)
		if n.getKind() == '[' {
			for i, element := range mcpwire.SplitArray(n.raw) {
				members = append(members, mcpwire.Member{Name: strconv.Itoa(i), Value: element})
			}
		}
		for _, member := range members {
			child := &node{raw: member.Value, file: n.file, name: member.Name}
			n.children, n.childrenByName[member.Name] = append(n.children, child), child
		}
	}
	return n.children
}

func (n *node) getChild(name string) *node {
	if n.listChildren() == nil {
		return nil
	}
	return n.childrenByName[name]
}

func (n *node) getString(name string) string { return mcpwire.Unquote(n.getChild(name).getRaw()) }

func (n *node) isTrue(name string) bool { return n.getChild(name).getKind() == 't' }

// encodeMembers returns the JSON object of those members of n that are in names.
func (n *node) encodeMembers(names ...string) []byte {
	var members mcpwire.Object
	for _, name := range names {
		if child := n.getChild(name); child != nil {
			members = append(members, mcpwire.Member{Name: name, Value: child.raw})
		}
	}
	return members.Encode()
}

// fileSet reads a description's main file, and the files in or below its directory.
type fileSet struct {
	mainPath string
	// digestsByName has the digest of each file that was requested, which is zero if the file could not be read.
	digestsByName map[string][sha256.Size]byte
}

// readFile returns at most maxDescriptionBytes+1 bytes of the file name, and their digest.
func (s *fileSet) readFile(name string) (data []byte, digest [sha256.Size]byte, err error) {
	var file *os.File
	if name == filepath.Base(s.mainPath) {
		file, err = os.Open(s.mainPath)
	} else {
		file, err = os.OpenInRoot(filepath.Dir(s.mainPath), filepath.FromSlash(name)) // also refuses a symbolic link that leaves it
	}
	if err != nil {
		return nil, digest, err
	}
	defer func() { _ = file.Close() }()
	if data, err = io.ReadAll(io.LimitReader(file, maxDescriptionBytes+1)); err != nil {
		return nil, digest, err
	}
	return data, sha256.Sum256(data), nil
}

// hasChanged reports whether any requested file now has a different digest.
func (s *fileSet) hasChanged() bool {
	for name, expected := range s.digestsByName {
		if _, digest, _ := s.readFile(name); digest != expected {
			return true
		}
	}
	return false
}

// document is the parsed files of one description.
type document struct {
	files *fileSet
	root  *node
	// isVersion30 is set for OpenAPI 3.0, whose schemas are not JSON Schema 2020-12.
	isVersion30 bool
	// parsedFilesByName also has the files that could not be parsed, so that each file is read once.
	parsedFilesByName map[string]parsedFile
	byteCount         int
}

type parsedFile struct {
	root *node
	err  error
}

// openDocument parses the main file at mainPath, and checks its OpenAPI version.
func openDocument(mainPath string) (d *document, err error) {
	d = &document{files: &fileSet{mainPath, map[string][sha256.Size]byte{}}, parsedFilesByName: map[string]parsedFile{}}
	if d.root, err = d.loadFile(filepath.Base(mainPath)); err != nil {
		return nil, err
	}
	version := strings.Trim(string(d.root.getChild("openapi").getRaw()), `"`)
	d.isVersion30 = strings.HasPrefix(version+".", "3.0.")
	switch {
	case d.root.getChild("swagger") != nil:
		return nil, errors.New("the file is a Swagger 2.0 description, expected OpenAPI 3.0 or 3.1; convert it")
	case !d.isVersion30 && !strings.HasPrefix(version+".", "3.1."):
		return nil, fmt.Errorf("the file's openapi version is %.20q, expected 3.0 or 3.1", version)
	}
	return d, nil
}

func (d *document) loadFile(name string) (*node, error) {
	parsed, isLoaded := d.parsedFilesByName[name]
	if !isLoaded {
		data, digest, err := d.files.readFile(name)
		if d.files.digestsByName[name] = digest; err == nil {
			if data, err = convertToJSON(data, path.Ext(name) == ".json", maxDescriptionBytes-d.byteCount); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
		d.byteCount += len(data)
		parsed = parsedFile{&node{raw: bytes.TrimSpace(data), file: name, name: strings.TrimSuffix(path.Base(name), path.Ext(name))}, err}
		d.parsedFilesByName[name] = parsed
	}
	return parsed.root, parsed.err
}

var errDescriptionTooLarge = fmt.Errorf("the description is larger than the limit of %d MiB", maxDescriptionBytes>>20)

// convertToJSON returns the JSON or YAML text data as valid JSON of at most maxBytes. With requiresJSON it does not accept YAML.
func convertToJSON(data []byte, requiresJSON bool, maxBytes int) ([]byte, error) {
	if len(data) > maxBytes {
		return nil, errDescriptionTooLarge
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) {
		return nil, errors.New("the file is not Unicode text; save it as UTF-8")
	}
	if jsontext.Value(data).IsValid() {
		return data, nil
	}
	if !requiresJSON {
		return convertYAML(data, maxBytes)
	}
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](json.Unmarshal(data, new(jsontext.Value))); ok {
		return nil, fmt.Errorf("line %d: invalid JSON: %w", 1+bytes.Count(data[:syntaxErr.ByteOffset], []byte("\n")), syntaxErr.Err)
	}
	return nil, errors.New("invalid JSON")
}

// findTarget returns the value that the $ref member of source refers to. It never opens a URL, or a file outside the description's
// directory.
func (d *document) findTarget(source *node) (*node, error) {
	reference := source.getString("$ref")
	location, fragment, _ := strings.Cut(reference, "#")
	file, fileErr := url.PathUnescape(location)
	pointer, pointerErr := url.PathUnescape(fragment)
	if file = path.Join(path.Dir(source.file), file); location == "" {
		file = source.file
	}
	switch {
	case reference == "" || fileErr != nil || pointerErr != nil || !jsontext.Pointer(pointer).IsValid():
		return nil, fmt.Errorf("$ref is %.200s, expected a relative file path, a # and a JSON pointer", source.getChild("$ref").getRaw())
	case strings.Contains(location, ":") || path.IsAbs(location) || !filepath.IsLocal(file):
		return nil, fmt.Errorf("$ref %.200q is outside the description's directory, and writ does not fetch it", reference)
	case file != d.root.file && !slices.Contains([]string{".json", ".yaml", ".yml"}, path.Ext(file)):
		return nil, fmt.Errorf("$ref %.200q names a file whose extension is not .json, .yaml or .yml", reference)
	}
	target, err := d.loadFile(file)
	if err != nil {
		return nil, fmt.Errorf("$ref %.200q: %w", reference, err)
	}
	for name := range jsontext.Pointer(pointer).Tokens() {
		target = target.getChild(name)
	}
	if target == nil {
		return nil, fmt.Errorf("$ref %.200q has no target", reference)
	}
	return target, nil
}

// followReferences replaces n by its target for as long as it has a $ref and isReplaceable accepts it.
func (d *document) followReferences(n *node, isReplaceable func(*node) bool) (_ *node, err error) {
	for range maxReferenceChain {
		if n.getChild("$ref") == nil || !isReplaceable(n) {
			return n, nil
		}
		if n, err = d.findTarget(n); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("$ref %.200q is part of a cycle, or of a chain of more than %d references", n.getString("$ref"), maxReferenceChain)
}

// resolveObject returns n, or its target if n is a Reference Object.
func (d *document) resolveObject(n *node) (*node, error) {
	return d.followReferences(n, func(*node) bool { return true })
}

// resolveSchema returns the schema n, or its target if n is only a reference. OpenAPI 3.0 ignores the siblings of a $ref.
func (d *document) resolveSchema(n *node) (*node, error) {
	return d.followReferences(n, d.isPlainReference)
}

func (d *document) isPlainReference(schema *node) bool {
	return schema.getChild("$ref") != nil && (d.isVersion30 || len(schema.listChildren()) == 1)
}
