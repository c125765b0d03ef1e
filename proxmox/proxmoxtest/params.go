package proxmoxtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxBody = 512 << 10

func (c *call) readParams() error {
	r := c.http
	if err := c.readForm(r.URL.RawQuery); err != nil || r.ContentLength == 0 {
		return err
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case r.ContentLength < 0:
		return &refusal{status: http.StatusNotImplemented, message: "chunked transfer encoding not supported"}
	case r.Method == http.MethodGet || r.Method == http.MethodDelete:
		return &refusal{status: http.StatusNotImplemented, message: fmt.Sprintf("Unexpected content for method '%s'", r.Method)}
	case mediaType == "multipart/form-data":
		return c.readUpload()
	}
	body, err := io.ReadAll(r.Body)
	switch {
	case err != nil:
		return err
	case len(body) > maxBody:
		return &refusal{status: http.StatusNotImplemented, message: "for data too large"}
	case mediaType == "application/json":
		return c.readJSON(body)
	}
	return c.readForm(string(body))
}

// readForm splits on semicolons too, as Proxmox does.
func (c *call) readForm(form string) error {
	values, err := url.ParseQuery(strings.ReplaceAll(form, ";", "&"))
	for name, repeated := range values {
		c.params[name] = strings.Join(repeated, "\x00")
	}
	return err
}

func (c *call) readJSON(body []byte) error {
	var values map[string]any
	if err := json.Unmarshal(body, &values); err != nil {
		return err
	}
	for name, value := range values {
		switch v := value.(type) {
		case nil:
		case string:
			c.params[name] = v
		case bool:
			c.params[name] = strconv.Itoa(flag(v))
		case float64:
			c.params[name] = strconv.FormatFloat(v, 'f', -1, 64)
		default:
			return badParam(name, "type check ('string') failed - got %T", v)
		}
	}
	return nil
}

func (c *call) readUpload() error {
	parts, err := c.http.MultipartReader()
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		part, err := parts.NextPart()
		if err != nil {
			return fmt.Errorf("upload failed: %w", err)
		}
		if first && part.FormName() != "content" {
			return errors.New("upload failed: content must be the first field")
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return err
		}
		if part.FormName() == "filename" {
			c.params["filename"], c.upload = part.FileName(), data
			return nil
		}
		c.params[part.FormName()] = string(data)
	}
}

// checkParams takes a route's list of names. An optional one ends in "?", and
// "options" stands for every VM option.
func (c *call) checkParams(list string) error {
	names, problems := strings.Fields(list), map[string]string{}
	for _, name := range names {
		if _, given := c.params[name]; !given && name != "options" && !strings.HasSuffix(name, "?") {
			problems[name] = "property is missing and it is not optional"
		}
	}
	for name, value := range c.params {
		_, isOption := optionPrivilege(name)
		isOption = isOption && slices.Contains(names, "options")
		if !isOption && !slices.Contains(names, name) && !slices.Contains(names, name+"?") {
			problems[name] = "property is not defined in schema and the schema does not allow additional properties"
		} else if problem := checkValue(name, value); problem != "" && !c.takesOwnFormats(name) {
			problems[name] = problem
		}
	}
	if len(problems) > 0 {
		return &refusal{http.StatusBadRequest, "Parameter verification failed.", problems}
	}
	return nil
}

// takesOwnFormats is for the endpoints whose "name" and "vmid" are not a VM's.
func (c *call) takesOwnFormats(name string) bool {
	return name == "name" && strings.Contains(c.http.URL.Path, "/firewall/") || name == "vmid" && strings.Contains(c.http.URL.Path, "/cluster/backup")
}

var (
	booleans = strings.Fields(`acpi append autostart current destroy-unreferenced-disks enable enabled errors
		force forceStop freeze full keepActive kvm localtime numa onboot overrule-shutdown privsep propagate
		protection purge reboot skiplock start tablet tdf template verify-certificates`)
	// integers holds each one's least value.
	integers = map[string]int{
		"balloon": 0, "cores": 1, "cpuunits": 1, "expire": 0, "limit": 0, "max_relocate": 0, "max_restart": 0, "shares": 0,
		"since": 0, "smp": 1, "sockets": 1, "timeout": 0, "vcpus": 1, "vmid": 100,
	}
	formats = map[string]*regexp.Regexp{
		"name":    regexp.MustCompile(`^(?i)([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]*[a-z0-9])?$`),
		"tags":    regexp.MustCompile(`^[;, ]*(\w[\w+.-]*([;, ]+|$))*$`),
		"memory":  regexp.MustCompile(`^(current=)?(1[6-9]|[2-9]\d|\d{3,})$`),
		"ostype":  regexp.MustCompile(`^(other|wxp|w2k|w2k3|w2k8|wvista|win7|win8|win10|win11|l24|l26|solaris)$`),
		"scsihw":  regexp.MustCompile(`^(lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi)$`),
		"bios":    regexp.MustCompile(`^(seabios|ovmf)$`),
		"smbios1": regexp.MustCompile(`^((uuid=[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|(base64|family|manufacturer|product|serial|sku|version)=[A-Za-z0-9+/]+={0,2})(,|$))+$`),
		"roleid":  regexp.MustCompile(`^[\w.-]+$`),
		"userid":  regexp.MustCompile(`^[^\s:/]+@[A-Za-z][\w.-]+(![A-Za-z][\w.-]+)?$`),
	}
	longest = map[string]int{"description": 8192, "smbios1": 512}
)

func checkValue(name, value string) (problem string) {
	// Paging a task's log, "start" is a number.
	if slices.Contains(booleans, name) && value != "0" && value != "1" && (name != "start" || atoi(value, -1) < 0) {
		return fmt.Sprintf("type check ('boolean') failed - got '%s'", value)
	}
	if least, ok := integers[name]; ok {
		if n, err := strconv.Atoi(value); err != nil {
			return fmt.Sprintf("type check ('integer') failed - got '%s'", value)
		} else if n < least {
			return fmt.Sprintf("value must have a minimum value of %d", least)
		}
	}
	if limit, ok := longest[name]; ok && len(value) > limit {
		return fmt.Sprintf("value may only be %d characters long", limit)
	}
	if format := formats[name]; format != nil && !format.MatchString(value) {
		return fmt.Sprintf("invalid format - value does not look like a valid %s", name)
	}
	if family(name) == "virtio" && parseDevice(value).rest["ssd"] != "" {
		return "invalid format - format error"
	}
	if isDrive(name) && parseDevice(value).first == "" || isNIC(name) && !hasNICModel(value) {
		return "invalid format - format error"
	}
	return ""
}

func splitList(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
