package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The stream of a plain "zfs send" is records of one size, in the host's byte order. Some
// have bytes after them. OpenZFS describes them in include/sys/zfs_ioctl.h.
const (
	zfsRecordSize = 312
	zfsMagic      = 0x2f5bacbac

	zfsBegin, zfsObject, zfsFreeObjects, zfsWrite, zfsFree, zfsEnd, zfsSpill = 0, 1, 2, 3, 4, 5, 7
	// The types of object that hold a user's data: a file and a zvol.
	zfsFile, zfsVolume = 19, 23
)

// zfsWriteRecord is how a record of the kind zfsWrite begins.
type zfsWriteRecord struct {
	_, _   uint32
	Object uint64
	Type   uint32
	_      uint32
	Extent
	_           [10]byte
	Compression uint8
}

// readZFSSend reads the one object that holds data. What is not written is a hole.
func (p *pieces) readZFSSend() error {
	order, record := binary.LittleEndian, make([]byte, zfsRecordSize)
	var holder uint64
	for first := true; ; first = false {
		if _, err := io.ReadFull(p.from, record); err != nil {
			return fmt.Errorf("zfs's stream: %w", err)
		}
		var skip int64
		switch kind := order.Uint32(record); {
		case first != (kind == zfsBegin), first && order.Uint64(record[8:]) != zfsMagic:
			return errors.New("zfs's stream is not that of one snapshot")
		case kind == zfsEnd:
			return nil
		case kind == zfsBegin:
			skip = int64(order.Uint32(record[4:]))
		case kind == zfsObject:
			skip = (int64(order.Uint32(record[28:])) + 7) &^ 7
		case kind == zfsSpill:
			skip = int64(order.Uint32(record[16:]))
		case kind == zfsFree, kind == zfsFreeObjects:
		case kind == zfsWrite:
			var w zfsWriteRecord
			_ = binary.Read(bytes.NewReader(record), order, &w) // The record is longer.
			switch {
			case w.Compression != 0:
				return errors.New("zfs's stream is compressed")
			case w.Type != zfsVolume && w.Type != zfsFile:
				skip = w.Length
			case holder != 0 && holder != w.Object:
				return fmt.Errorf("%w: the dataset holds several files, and so is no disk", ErrUnsupported)
			default:
				holder = w.Object
				if err := p.read(w.Extent, false); err != nil {
					return err
				}
			}
		default:
			return fmt.Errorf("zfs's stream has a record of the unknown kind %d", kind)
		}
		if _, err := io.CopyN(io.Discard, p.from, skip); err != nil {
			return fmt.Errorf("zfs's stream: %w", err)
		}
	}
}
