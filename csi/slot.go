package csi

import (
	"strconv"
	"strings"
)

// Slot is the place on a VM's SCSI bus where the driver attaches a volume.
type Slot int

// LastSlot is the last slot that the driver uses. It takes the first free one from 1.
const LastSlot = 29

// ParseSlot reads a key of a VM's config. It reports false for a key that is
// not one of the driver's slots.
func ParseSlot(key string) (Slot, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(key, "scsi"))
	if err != nil || n < 1 || n > LastSlot || Slot(n).String() != key {
		return 0, false
	}
	return Slot(n), true
}

// String returns the slot's key in a VM's config, such as "scsi1".
func (s Slot) String() string { return "scsi" + strconv.Itoa(int(s)) }
