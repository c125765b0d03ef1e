package csi

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Slot is the place on a VM's SCSI bus where the driver attaches a volume.
type Slot int

// The driver takes the first free slot in this range.
const (
	FirstSlot = 1
	LastSlot  = 29
)

// ParseSlot reads a key of a VM's config. It reports false for a key that is
// not one of the driver's slots.
func ParseSlot(key string) (Slot, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(key, "scsi"))
	if err != nil || n < FirstSlot || n > LastSlot || Slot(n).String() != key {
		return 0, false
	}
	return Slot(n), true
}

// String returns the slot's key in a VM's config, such as "scsi1".
func (s Slot) String() string { return "scsi" + strconv.Itoa(int(s)) }

// WWN returns the world wide name that the driver gives a disk in this slot.
// It names the slot, not the volume.
func (s Slot) WWN() string {
	return "0x" + hex.EncodeToString(fmt.Appendf(nil, "PVC-ID%02d", int(s)))
}

// DevicePath returns where the node finds a disk in this slot.
func (s Slot) DevicePath() string { return "/dev/disk/by-id/wwn-" + s.WWN() }
