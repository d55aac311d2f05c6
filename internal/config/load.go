package config

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

// MaxFileBytes is the size of the largest configuration file that is read.
const MaxFileBytes = 4 << 20

// Load reads and validates a configuration file. A fault in it is an *Error with its line.
func Load(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("read configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if err != nil {
		return Config{}, fmt.Errorf("read configuration: %w", err)
	}
	cfg, fault := parse(data)
	if fault != nil {
		fault.File = path
		return Config{}, fault
	}
	return cfg, nil
}

func parse(data []byte) (Config, *Error) {
	var cfg Config
	if len(data) > MaxFileBytes {
		return cfg, invalid("", "the file is over %s; is it the configuration?", Size(MaxFileBytes))
	}
	root, fault := onlyDocument(data)
	if root == nil {
		return cfg, fault
	}
	keepBytes(root, data)
	// Decoding comes first because the library bounds nesting and aliases, but the
	// walk knows the settings by name and so has the better message for most faults.
	err := root.Load(&cfg, yaml.WithKnownFields())
	w := walker{lines: map[string]int{}}
	if fault := w.check(root, reflect.TypeFor[Config](), ""); fault != nil {
		return cfg, fault
	}
	if err != nil {
		return cfg, yamlFault(err, data)
	}
	cfg = cfg.WithPatterns()
	if fault := cfg.validate(); fault != nil {
		fault.Line = w.lineOf(fault.Setting)
		return cfg, fault
	}
	return cfg, nil
}

// onlyDocument returns the content of the one YAML document in data, or nil if there is none.
func onlyDocument(data []byte) (*yaml.Node, *Error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, yamlFault(err, data)
	}
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := loader.Load(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, yamlFault(err, data)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, &Error{Line: doc.Content[0].Line, Message: "a second YAML document starts here; remove the --- above it"}
		default:
			root = doc.Content[0]
		}
	}
}

func yamlFault(err error, data []byte) *Error {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return invalid("", "%v", err)
	}
	message := fault.Message
	switch {
	case strings.Contains(message, "alias") || strings.Contains(message, "anchor") || strings.Contains(fault.ContextMsg, "alias"):
		message += "; a pattern that starts with * needs quotes"
	case strings.Contains(message, "escape") || strings.Contains(message, "hexadecimal"):
		message += "; put a value that has a backslash in single quotes"
	case fault.Stage != yaml.ConstructorStage:
		message += "; " + cmp.Or(blame(data, fault.Mark.Line), "the file must be YAML in UTF-8, indented with spaces")
	}
	return &Error{Line: fault.Mark.Line, Message: message}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// walker compares a document with the Go type that it must fit, and notes each setting's line.
type walker struct {
	lines  map[string]int
	visits int
}

func (w *walker) lineOf(setting string) int {
	for setting != "" && w.lines[setting] == 0 {
		setting = setting[:max(0, strings.LastIndexAny(setting, ".["))]
	}
	return w.lines[setting]
}

func (w *walker) check(node *yaml.Node, want reflect.Type, setting string) *Error {
	fail := func(format string, args ...any) *Error {
		return &Error{Line: node.Line, Setting: setting, Message: fmt.Sprintf(format, args...)}
	}
	if w.visits++; w.visits > MaxFileBytes {
		return fail("aliases expand to too many settings")
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if fault := spoiled(node, setting); fault != nil {
		return fault
	}
	if want.Kind() == reflect.Pointer {
		if want = want.Elem(); isNull(node) && want.Kind() == reflect.Struct {
			return fail("is empty; write {} to turn it on with the defaults, or remove it")
		}
	}
	scalar, isScalar := reflect.New(want).Interface().(encoding.TextUnmarshaler)
	switch kind := want.Kind(); {
	case isNull(node) && (isScalar || kind == reflect.Bool || want == reflect.TypeFor[Mode]()):
		// A template's variable that was not set would silently lift a limit, or change a mode.
		return fail("is empty; give it a value, or remove it")
	case isNull(node):
	case kind == reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return fail(`must be a list, each item starting with "- "`)
		}
		for i, item := range node.Content {
			at := fmt.Sprintf("%s[%d]", setting, i)
			w.lines[at] = item.Line
			if isNull(item) {
				return &Error{Line: item.Line, Setting: at, Message: "is empty; fill it in or remove it"}
			}
			if fault := w.check(item, want.Elem(), at); fault != nil {
				return fault
			}
		}
	case !isScalar && (kind == reflect.Struct || kind == reflect.Map):
		if node.Kind != yaml.MappingNode {
			return fail(`must hold settings in the form "name: value", with a plain colon and a space after it`)
		}
		return w.checkMapping(node, want, setting)
	case node.Kind != yaml.ScalarNode:
		return fail("must be a single value; put it in quotes if it starts with { or [")
	case isScalar:
		if err := scalar.UnmarshalText([]byte(node.Value)); err != nil {
			return fail("%v", err)
		}
	case node.Load(reflect.New(want).Interface()) != nil:
		return fail("%q is not a valid %s", node.Value, want.Kind())
	}
	return nil
}

func (w *walker) checkMapping(node *yaml.Node, want reflect.Type, setting string) *Error {
	for i := 0; i+1 < len(node.Content); i += 2 {
		name, value := node.Content[i], node.Content[i+1]
		if name.Value == "<<" { // a merge; the library checks what it brings
			continue
		}
		at := strings.TrimPrefix(setting+"."+name.Value, ".")
		w.lines[at] = name.Line
		if fault := spoiled(name, setting); fault != nil {
			return fault
		}
		field, known := fieldType(want, name.Value)
		if field == nil && i > 0 && node.Style == yaml.FlowStyle && isNull(value) && strings.IndexAny(name.Value, "0123456789") == 0 {
			return &Error{Line: name.Line, Setting: strings.TrimPrefix(setting+"."+node.Content[i-2].Value, "."),
				Message: "between { and }, a comma ends the value; write the number like 5000 or 1.5mb"}
		}
		if field == nil {
			// An unknown name may be a whole mistyped line, with a password in it.
			shown, _, _ := strings.Cut(name.Value, ":")
			return &Error{Line: name.Line, Setting: setting,
				Message: fmt.Sprintf("unknown setting %q; the settings here are %s", shown, strings.Join(known, ", "))}
		}
		if fault := w.check(value, field, at); fault != nil {
			return fault
		}
	}
	return nil
}

// fieldType returns the type of a setting in a struct or map, or else the names that the struct has.
func fieldType(parent reflect.Type, name string) (reflect.Type, []string) {
	if parent.Kind() == reflect.Map {
		return parent.Elem(), nil
	}
	var known []string
	for field := range parent.Fields() {
		tag := field.Tag.Get("yaml")
		if tag == name {
			return field.Type, nil
		}
		known = append(known, tag)
	}
	return nil, known
}
