package storage

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
)

// The stream of "rbd export-diff" is a header, and then records that each begin with a letter.
const (
	rbdHeader                                          = "rbd diff v1\n"
	rbdFrom, rbdTo, rbdSize, rbdData, rbdZeros, rbdEnd = 'f', 't', 's', 'w', 'z', 'e'
)

func (p *pieces) readRBDDiff() error {
	var header [len(rbdHeader)]byte
	read := func(into any) error { return binary.Read(p.from, binary.LittleEndian, into) }
	if err := read(&header); err != nil || string(header[:]) != rbdHeader {
		return cmp.Or(err, fmt.Errorf("rbd's stream begins with %q", header))
	}
	for {
		var kind byte
		err := read(&kind)
		switch {
		case err != nil, kind == rbdEnd:
			return err
		case kind == rbdFrom, kind == rbdTo:
			var length uint32
			if err = read(&length); err == nil {
				_, err = io.CopyN(io.Discard, p.from, int64(length))
			}
		case kind == rbdSize:
			err = read(new(int64))
		case kind == rbdData, kind == rbdZeros:
			var e Extent
			if err = read(&e); err == nil {
				err = p.read(e, kind == rbdZeros)
			}
		default:
			err = fmt.Errorf("rbd's stream has a record of the unknown kind %q", kind)
		}
		if err != nil {
			return err
		}
	}
}

// rbdRecord returns what comes before an extent's bytes.
func rbdRecord(e Extent) []byte {
	record, _ := binary.Append([]byte{rbdData}, binary.LittleEndian, e) // An Extent has a fixed size.
	return record
}
