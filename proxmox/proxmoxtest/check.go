package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// CheckRequests checks requests against Proxmox's published API schema, and
// returns every distinct problem: an endpoint that does not exist or takes no
// token, and a parameter that is unknown, missing or malformed.
//
// The file is JSON cut from apidata.js in Proxmox's documentation, in the form
// {"endpoints": {PATH: {METHOD: {"allowtoken": …, "parameters": …}}}}.
func CheckRequests(schemaFile string, requests []Request) error {
	data, err := os.ReadFile(schemaFile) //nolint:gosec // The caller's own file.
	if err != nil {
		return err
	}
	var schema struct {
		Endpoints map[string]map[string]endpointSchema
	}
	if err := json.Unmarshal(data, &schema); err != nil {
		return fmt.Errorf("read the API schema %s: %w", schemaFile, err)
	}
	if len(schema.Endpoints) == 0 {
		return fmt.Errorf("the API schema %s has no endpoints", schemaFile)
	}
	templates, found := sortedKeys(schema.Endpoints), map[string]bool{}
	checked := map[string]bool{}
	for _, r := range requests {
		key := r.String() + "?" + r.Params.Encode()
		if checked[key] {
			continue
		}
		checked[key] = true
		template, params := matchTemplate(templates, r.Path)
		endpoint, exists := schema.Endpoints[template][r.Method]
		if !exists {
			found[r.String()+": no such endpoint"] = true
			continue
		}
		for name := range r.Params {
			params[name] = r.Params.Get(name)
		}
		problems := endpoint.Parameters.Properties.check(params)
		if endpoint.AllowToken == 0 {
			problems = append(problems, "not allowed with a token")
		}
		for _, problem := range problems {
			found[r.Method+" "+template+": "+problem] = true
		}
	}
	if len(found) == 0 {
		return nil
	}
	return errors.New(strings.Join(sortedKeys(found), "\n"))
}

// matchTemplate takes the first that fits. Sorted, literals come before "{".
func matchTemplate(templates []string, path string) (string, map[string]string) {
	segments := strings.Split(path, "/")
	for _, template := range templates {
		params := map[string]string{}
		if slices.EqualFunc(strings.Split(template, "/"), segments, func(want, got string) bool {
			if strings.HasPrefix(want, "{") {
				params[strings.Trim(want, "{}")] = strings.ReplaceAll(got, "%2F", "/")
				return true
			}
			return want == got
		}) {
			return template, params
		}
	}
	return "", nil
}

type endpointSchema struct {
	AllowToken int
	Parameters struct{ Properties propertySchemas }
}

type propertySchemas map[string]propertySchema

type propertySchema struct {
	Type, Pattern, Requires, Alias, KeyAlias string
	Optional                                 json.Number
	DefaultKey                               json.Number `json:"default_key"`
	Minimum, Maximum, MaxLength              json.Number
	Enum                                     []any
	// Format is the name of a format, or the schema of a property string.
	Format json.RawMessage
}

func (schemas propertySchemas) check(values map[string]string) (problems []string) {
	for name, value := range values {
		schema, known := schemas[name]
		if !known && family(name) != name {
			schema, known = schemas[family(name)+"[n]"]
		}
		if !known {
			problems = append(problems, name+" is unknown")
			continue
		}
		if _, given := values[schema.Requires]; schema.Requires != "" && !given {
			problems = append(problems, name+" needs "+schema.Requires)
		}
		if problem := schema.check(value); problem != "" {
			problems = append(problems, name+" "+problem)
		}
	}
	for name, schema := range schemas {
		if _, given := values[name]; !given && schema.Optional != "1" && schema.Alias == "" {
			problems = append(problems, name+" is missing")
		}
	}
	slices.Sort(problems)
	return problems
}

// perlFlags are how Perl prints a compiled pattern.
var perlFlags = strings.NewReplacer("(?^:", "(?:", "(?^i:", "(?i:", `\@`, "@")

// namedFormats are those of Proxmox's named formats that the checker knows.
var namedFormats = map[string]*regexp.Regexp{
	"dns-name":       formats["name"],
	"pve-tag-list":   formats["tags"],
	"pve-qm-smbios1": formats["smbios1"],
	"pve-roleid":     formats["roleid"],
	"pve-userid":     formats["userid"],
	"pve-qm-boot":    regexp.MustCompile(`^(order=[a-z]+\d+(;[a-z]+\d+)*|(legacy=)?[acdn]{1,4})$`),
	"mac-addr":       regexp.MustCompile(`^[[:xdigit:]][02468aceACE](:[[:xdigit:]]{2}){5}$`),
	"disk-size":      regexp.MustCompile(`^\d+(\.\d+)?[KMGT]?$`),
}

func (p propertySchema) check(value string) (problem string) {
	number, notNumber := strconv.ParseFloat(value, 64)
	_, notInteger := strconv.ParseInt(value, 10, 64)
	least, noLeast := p.Minimum.Float64()
	most, noMost := p.Maximum.Float64()
	longest, noLongest := p.MaxLength.Int64()
	switch {
	case p.Type == "boolean" && value != "0" && value != "1",
		p.Type == "integer" && notInteger != nil, p.Type == "number" && notNumber != nil:
		return fmt.Sprintf("is no %s: %q", p.Type, value)
	case noLeast == nil && number < least, noMost == nil && number > most:
		return "is out of range: " + value
	case noLongest == nil && int64(len(value)) > longest:
		return fmt.Sprintf("is longer than %d", longest)
	case len(p.Enum) > 0 && !slices.ContainsFunc(p.Enum, func(v any) bool { return fmt.Sprint(v) == value }):
		return fmt.Sprintf("is none of %v: %q", p.Enum, value)
	}
	// A pattern that only Perl can read is not checked.
	if pattern, err := regexp.Compile("^(?:" + perlFlags.Replace(p.Pattern) + ")$"); p.Pattern != "" && err == nil && !pattern.MatchString(value) {
		return fmt.Sprintf("does not match %s: %q", p.Pattern, value)
	}
	var parts propertySchemas
	if json.Unmarshal(p.Format, &parts) == nil {
		if problems := parts.check(parts.split(value)); len(problems) > 0 {
			return "has a part of which " + strings.Join(problems, ", ")
		}
	} else if name := strings.Trim(string(p.Format), `"`); namedFormats[name] != nil && !namedFormats[name].MatchString(value) {
		return fmt.Sprintf("is no %s: %q", name, value)
	}
	return ""
}

var booleanWords = map[string]string{"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}

// split reads a property string, following its schema's aliases.
func (schemas propertySchemas) split(value string) map[string]string {
	parts := map[string]string{}
	for part := range strings.SplitSeq(value, ",") {
		key, v, keyed := strings.Cut(part, "=")
		if !keyed {
			v = part
			for name, schema := range schemas {
				if schema.DefaultKey == "1" {
					key = name
				}
			}
		}
		if holder := schemas[key].KeyAlias; holder != "" {
			parts[holder] = key
		}
		if key = cmp.Or(schemas[key].Alias, key); schemas[key].Type == "boolean" {
			v = cmp.Or(booleanWords[v], v)
		}
		parts[key] = v
	}
	return parts
}
