package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	wholeNumber   = regexp.MustCompile(`^[-+]?(0|[1-9]\d*)$`)
	decimalNumber = regexp.MustCompile(`^[-+]?(0|[1-9]\d*)?(\.\d+)?([eE][-+]?\d+)?$`)
	leadingZero   = regexp.MustCompile(`^[-+]?0\d+$`)
	explicitBase  = regexp.MustCompile(`^0[ox]`)
	midnight      = regexp.MustCompile(`^\d{4}-\d\d-\d\dT00:00:00Z$`)
)

// booleans holds YAML 1.2's words and those that only YAML 1.1 knows.
var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func wantScalar(n *node, want string) error {
	switch {
	case n.kind == scalar:
		return nil
	case n.kind == null:
		return fmt.Errorf("has no value; give %s, or remove it", want)
	case len(n.entries) == 1 && n.entries[0].value.kind == null:
		return fmt.Errorf("want %s, got a mapping; put text that begins with { or ends with : in quotes", want)
	default:
		return fmt.Errorf("want %s, got %s", want, n.describe())
	}
}

func setScalar(n *node, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.String:
		return setString(n, v)
	case v.Kind() == reflect.Bool:
		return setBool(n, v)
	case v.CanInt():
		return setInt(n, v)
	case v.CanFloat():
		return setFloat(n, v)
	default:
		return fmt.Errorf("a field of type %s cannot be read from a file", v.Type())
	}
}

func setString(n *node, v reflect.Value) error {
	if err := wantScalar(n, "text"); err != nil {
		return err
	}
	if number, misread := n.misreadAs(); misread {
		return misreadError(n, number)
	}
	if n.tag == "!!timestamp" {
		return dateError(n)
	}
	// In double quotes, the \a of a Windows path is such a character.
	if i := strings.IndexFunc(n.text, func(r rune) bool { return isControl(r) && r != '\r' }); i >= 0 {
		return fmt.Errorf("holds the control character %U; put text with backslashes in single quotes", []rune(n.text[i:])[0])
	}
	v.SetString(n.text)
	return nil
}

func setBool(n *node, v reflect.Value) error {
	if err := wantScalar(n, "true or false"); err != nil {
		return err
	}
	value, ok := booleans[strings.ToLower(n.text)]
	if !ok {
		return fmt.Errorf("want true or false, got %s", n.show())
	}
	v.SetBool(value)
	return nil
}

func setInt(n *node, v reflect.Value) error {
	if err := wantScalar(n, "a whole number"); err != nil {
		return err
	}
	if leadingZero.MatchString(n.text) {
		return fmt.Errorf("%s could be octal or decimal; drop the leading zero", n.show())
	}
	// Some JSON writers give every number a fraction.
	digits := strings.TrimSuffix(n.text, ".0")
	if !wholeNumber.MatchString(digits) {
		return fmt.Errorf("want a whole number, got %s", n.show())
	}
	value, err := strconv.ParseInt(digits, 10, v.Type().Bits())
	if err != nil {
		return errors.New("the number is too large")
	}
	v.SetInt(value)
	return nil
}

func setFloat(n *node, v reflect.Value) error {
	if err := wantScalar(n, "a number"); err != nil {
		return err
	}
	value, err := strconv.ParseFloat(n.text, v.Type().Bits())
	if err != nil || !decimalNumber.MatchString(n.text) {
		return fmt.Errorf("want a number such as 2 or 1.5, got %s", n.show())
	}
	v.SetFloat(value)
	return nil
}

// show quotes a scalar for a message, unless it could be a misplaced secret.
func (n *node) show() string {
	if mayBeSecret(n.text) {
		return n.describe()
	}
	return strconv.Quote(n.text)
}

// number returns what YAML makes of a numeric scalar.
func (n *node) number() (value any, ok bool) {
	if n.tag != "!!int" && n.tag != "!!float" {
		return nil, false
	}
	err := (&yaml.Node{Kind: yaml.ScalarNode, Tag: n.tag, Value: n.text}).Decode(&value)
	return value, err == nil
}

// misreadAs reports whether YAML takes a scalar for a number that is spelled
// differently, as it takes 1.30 for 1.3. Any other tool that passes the file
// on, such as kustomize, may then have changed it.
func (n *node) misreadAs() (number string, misread bool) {
	value, ok := n.number()
	if !ok {
		return "", false
	}
	number = fmt.Sprint(value)
	if f, isFloat := value.(float64); isFloat && math.Abs(f) < 1e15 {
		number = strconv.FormatFloat(f, 'f', -1, 64)
	}
	return number, number != n.text
}

func misreadError(n *node, number string) error {
	return fmt.Errorf("YAML reads a bare %s as the number %s; put it in quotes", n.text, number)
}

func dateError(n *node) error {
	return fmt.Errorf("some YAML readers take a bare %s for a time, and spell it anew; put it in quotes", n.text)
}

// untyped converts a node for a field that takes anything, such as chart
// values. With no type to say what was meant, whatever is ambiguous is refused.
func (d *decoder) untyped(at place, n *node) any {
	if d.full() {
		return nil
	}
	switch n.kind {
	case sequence:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = d.untyped(place{path: Item(at.path, i), line: item.line}, item)
		}
		return items
	case mapping:
		entries := make(map[string]any, len(n.entries))
		for _, e := range n.entries {
			entries[e.key] = d.untyped(place{path: Child(at.path, e.key), line: e.line}, e.value)
		}
		return entries
	case scalar:
		value, err := untypedScalar(n)
		if err != nil {
			d.report(at, "%v", err)
		} else {
			d.checkRewritten(at, n, false)
		}
		return value
	default:
		return nil
	}
}

// untypedScalar returns a string, bool, int64 or float64, as Kubernetes' unstructured objects hold.
func untypedScalar(n *node) (any, error) {
	truth, isBoolean := booleans[strings.ToLower(n.text)]
	switch {
	case isBoolean && n.tag == "!!bool":
		return truth, nil
	case isBoolean && n.plain:
		return nil, fmt.Errorf("some YAML readers take a bare %s for %t and others for text; write %[2]t or %[1]q", n.text, truth)
	case n.tag == "!!timestamp":
		return nil, dateError(n)
	}
	if number, misread := n.misreadAs(); misread && !explicitBase.MatchString(n.text) {
		return nil, fmt.Errorf("%w, or write %s", misreadError(n, number), number)
	}
	switch value, _ := n.number(); value := value.(type) {
	case nil:
		return n.text, nil
	case int:
		return int64(value), nil
	case int64, float64:
		return value, nil
	default:
		return nil, errors.New("the number is too large; put it in quotes")
	}
}
