package spec

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/internal/words"
)

// optionSchema has the values that Proxmox 8 or 9 takes for each option that a file may
// set. A key such as "usb#14" stands for usb0 to usb13.
type optionSchema map[string]valueRule

// valueRule is one kind of value. The zero rule takes any text.
type valueRule struct {
	flag    bool
	choices []string
	// least and most bound a number, unless most is zero.
	least, most float64
	fraction    bool
	// parts is for a value of key=value pairs. The one named main may go without its key.
	parts optionSchema
	main  string
}

var flagValues = map[string]string{"1": "1", "on": "1", "yes": "1", "true": "1", "0": "0", "off": "0", "no": "0", "false": "0"}

var (
	anyText = valueRule{}
	onOff   = valueRule{flag: true}
	whole   = wholeFrom(0, math.MaxInt64)
	amount  = valueRule{most: math.MaxInt64, fraction: true}
)

func oneOf(choices string) valueRule          { return valueRule{choices: strings.Fields(choices)} }
func wholeFrom(least, most float64) valueRule { return valueRule{least: least, most: most} }

// with gives several keys one rule.
func (s optionSchema) with(rule valueRule, keys string) optionSchema {
	for key := range strings.FieldsSeq(keys) {
		s[key] = rule
	}
	return s
}

var (
	vmOptions = optionSchema{
		"balloon": whole, "migrate_speed": whole, "migrate_downtime": amount, "shares": wholeFrom(0, 50000),
		"bios": oneOf("seabios ovmf"), "cpulimit": {most: 128, fraction: true},
		// Proxmox takes more, and stores 10000.
		"cpuunits":   wholeFrom(1, 10000),
		"keyboard":   oneOf("de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"),
		"audio#1":    {parts: optionSchema{"device": oneOf("ich9-intel-hda intel-hda AC97"), "driver": oneOf("spice none")}},
		"efidisk#1":  {main: "file", parts: optionSchema{"efitype": oneOf("2m 4m"), "pre-enrolled-keys": onOff}.with(anyText, "file format ms-cert size")},
		"tpmstate#1": {main: "file", parts: optionSchema{"version": oneOf("v1.2 v2.0")}.with(anyText, "file format size")},
		"hostpci#16": {main: "host", parts: optionSchema{"driver": oneOf("vfio keep")}.with(onOff, "legacy-igd pcie rombar x-vga").
			with(anyText, "device-id host mapping mdev romfile sub-device-id sub-vendor-id vendor-id")},
		"machine": {main: "type", parts: optionSchema{"type": anyText, "viommu": oneOf("intel virtio"), "aw-bits": wholeFrom(32, 64)}.with(onOff, "enable-s3 enable-s4")},
		"numa#8":  {parts: optionSchema{"memory": amount, "policy": oneOf("preferred bind interleave")}.with(anyText, "cpus hostnodes")},
		"rng#1":   {main: "source", parts: optionSchema{"source": oneOf("/dev/urandom /dev/random /dev/hwrng")}.with(whole, "max_bytes period")},
		"startup": {main: "order", parts: optionSchema{}.with(whole, "order up down")},
		"usb#14":  {main: "host", parts: optionSchema{"usb3": onOff}.with(anyText, "host mapping")},
		"vga": {main: "type", parts: optionSchema{
			"type": oneOf("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware"), "memory": wholeFrom(4, 512), "clipboard": oneOf("vnc"),
		}},
		"virtiofs#10": {main: "dirid", parts: optionSchema{"dirid": anyText, "cache": oneOf("auto always metadata never")}.with(onOff, "direct-io expose-acl expose-xattr")},
		"watchdog":    {main: "model", parts: optionSchema{"model": oneOf("i6300esb ib700"), "action": oneOf("reset shutdown poweroff pause debug none")}},
	}.with(onOff, "acpi allow-ksm autostart freeze kvm localtime numa protection reboot tablet tdf").
		with(anyText, "hotplug ide#4 sata#6 serial#4 startdate vmstatestorage")

	diskOptions = optionSchema{
		"aio": oneOf("native threads io_uring"), "cache": oneOf("none writethrough writeback unsafe directsync"), "discard": oneOf("ignore on"),
		"rerror": oneOf("ignore report stop"), "werror": oneOf("enospc ignore report stop"), "serial": anyText,
	}.with(onOff, "detect_zeroes iothread replicate ro shared snapshot").
		with(amount, "mbps mbps_max mbps_rd mbps_rd_max mbps_wr mbps_wr_max").
		with(whole, `bps bps_rd bps_wr iops iops_max iops_rd iops_rd_max iops_wr iops_wr_max bps_max_length bps_rd_max_length
			bps_wr_max_length iops_max_length iops_rd_max_length iops_wr_max_length`)

	nicOptions = optionSchema{"queues": wholeFrom(0, 64), "rate": amount, "trunks": anyText}.with(onOff, "firewall host-tunnel link_down")
)

func optionFamily(key string) string { return strings.TrimRight(key, "0123456789") }

func partsOf(value, main string) map[string]string {
	parts := map[string]string{}
	for part := range strings.SplitSeq(value, ",") {
		if name, setting, named := strings.Cut(part, "="); named {
			parts[name] = cmp.Or(setting, parts[name])
		} else if part != "" {
			parts[main] = part
		}
	}
	return parts
}

// byName spells the numbered options out.
func (s optionSchema) byName() optionSchema {
	all := optionSchema{}
	for key, rule := range s {
		family, slots, numbered := strings.Cut(key, "#")
		count, _ := strconv.Atoi(slots)
		for i := range count {
			all[family+strconv.Itoa(i)] = rule
		}
		if !numbered {
			all[key] = rule
		}
	}
	return all
}

func (s optionSchema) isFlag(key string) bool { return s[key].flag }

func (s optionSchema) check(key, value string) error {
	all := s.byName()
	rule, known := all[key]
	number, err := strconv.ParseFloat(value, 64)
	switch {
	case !known:
		if meant := words.Suggest(key, sortedKeys(all)); meant != "" {
			return fmt.Errorf("there is no such Proxmox option as %s here; did you mean %s?", key, meant)
		}
		return fmt.Errorf("there is no such Proxmox option as %s here", key)
	case rule.flag && flagValues[strings.ToLower(value)] == "":
		return fmt.Errorf("want true or false for %s; got %.80q", key, value)
	case rule.choices != nil && !slices.Contains(rule.choices, value):
		return fmt.Errorf("want %s for %s; got %.80q", words.List(rule.choices, "or"), key, value)
	case rule.most > 0 && (err != nil || !(number >= rule.least) || !rule.fraction && number != math.Trunc(number)):
		return fmt.Errorf("want a number of at least %g for %s; got %.80q", rule.least, key, value)
	case rule.most > 0 && number > rule.most:
		return fmt.Errorf("%s can be at most %g; got %s", key, rule.most, value)
	case rule.parts == nil:
		return nil
	}
	parts := partsOf(value, rule.main)
	for _, name := range sortedKeys(parts) {
		if err := rule.parts.check(cmp.Or(name, parts[name]), parts[name]); err != nil {
			return err
		}
	}
	return nil
}
