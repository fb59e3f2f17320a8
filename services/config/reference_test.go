package config

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

var update = flag.Bool("update", false, "write the generated docs")

const generatedMarker = "<!-- The rest is generated: go test ./services/config -update -->\n"

func TestDocsAreCurrent(t *testing.T) {
	const pagePath = "../../docs/configuration.md"
	content, err := os.ReadFile(pagePath)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(content), generatedMarker)
	reference := bytes.NewBufferString(intro + generatedMarker)
	writeSectionReference(t, reference, "", reflect.TypeFor[File]())
	for name, want := range map[string][]byte{pagePath: reference.Bytes(), "../../docs/writ.schema.json": BuildSchema()} {
		if *update {
			if err := os.WriteFile(name, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, _ := os.ReadFile(name); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date; run go test ./services/config -update", name)
		}
	}
}

// writeSectionReference writes a Markdown table of the keys of section to out, followed by the tables of its nested sections.
func writeSectionReference(t *testing.T, out *bytes.Buffer, path string, section reflect.Type) {
	heading := "`" + path + "`"
	if path == "" {
		heading = "Top level"
	}
	fmt.Fprintf(out, "\n### %s\n\n| key | value | meaning |\n|---|---|---|\n", heading)
	var nestedTables bytes.Buffer
	for _, f := range listFields(section) {
		if f.tag.Get("doc") == "" {
			t.Errorf("%s.%s has no doc tag", path, f.name)
		}
		keyPath, elementType, kind := strings.TrimPrefix(path+"."+f.name, "."), f.typ, ""
		for ; elementType.Kind() == reflect.Pointer || elementType.Kind() == reflect.Map || elementType.Kind() == reflect.Slice; elementType = elementType.Elem() {
			keyPath += map[reflect.Kind]string{reflect.Map: ".NAME", reflect.Slice: "[]"}[elementType.Kind()]
			kind += map[reflect.Kind]string{reflect.Map: "map: ", reflect.Slice: "list: "}[elementType.Kind()]
		}
		switch {
		case elementType == reflect.TypeFor[CallTemplate]():
			kind += "[call](#calls)"
		case elementType.Kind() == reflect.Struct:
			kind += "section"
			writeSectionReference(t, &nestedTables, keyPath, elementType)
		case len(f.listEnumValues()) > 0:
			kind += "`" + strings.Join(f.listEnumValues(), "`, `") + "`"
		case elementType == reflect.TypeFor[Expr]():
			kind += "expression"
		case elementType == reflect.TypeFor[Duration](), elementType == reflect.TypeFor[NonNegativeDuration]():
			kind += "duration"
		default:
			kind += map[string]string{"string": "text", "boolean": "boolean", "integer": "number", "number": "number"}[buildTypeSchema(elementType, f).Type[0]]
		}
		if f.required {
			kind += ", required"
		}
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", f.name, kind, strings.NewReplacer("|", `\|`, "*", `\*`).Replace(f.tag.Get("doc")))
	}
	out.Write(nestedTables.Bytes())
}

func TestSchemaAgreesWithParser(t *testing.T) {
	source, err := jsonschema.UnmarshalJSON(bytes.NewReader(BuildSchema()))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("writ.schema.json", source) != nil {
		t.Fatal(err)
	}
	compiled := compiler.MustCompile("writ.schema.json")
	_, sampleData := loadSample(t)
	for _, text := range []string{string(sampleData), "rule: []", "rules: [{}]", "rules: [{then: ok}]", "approvals: {ttl: 5}", "guards: {}"} {
		tree, _ := parseTree([]byte(text))
		value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(tree.appendJSON(nil)))
		_, errParse := Parse("w", []byte(text))
		if err := compiled.Validate(value); (err == nil) != (errParse == nil) {
			t.Errorf("%.40s: schema error %v and parser error %v, want both or neither", text, err, errParse)
		}
	}
}
