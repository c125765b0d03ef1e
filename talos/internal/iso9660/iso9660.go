// Package iso9660 writes a CD-ROM image of a few small files in one directory.
//
// The same files always give the same bytes, and nothing touches the disk.
// General ISO libraries stamp the time into an image and stage it in a
// temporary directory.
package iso9660

import (
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const sectorSize = 2048

// Where the parts of an image lie, in sectors.
const (
	primaryDescriptor = 16 + iota
	terminator
	littleEndianPaths
	bigEndianPaths
	rootDirectory
	continuation
	firstFile
)

// padding follows the files, as mkisofs has it. Kernels and disk probes read
// ahead, and some take a failed read past the end for a bad disc.
const padding = 150

const (
	directoryMode = 0o040555
	fileMode      = 0o100444
)

// rockRidge is the entry by which a reader knows that names are in NM entries.
var rockRidge = func() []byte {
	const id, description, source = "RRIP_1991A", "THE ROCK RIDGE INTERCHANGE PROTOCOL", "IEEE P1282"
	return entry("ER", []byte{byte(len(id)), byte(len(description)), byte(len(source)), 1}, []byte(id+description+source))
}()

var validName = regexp.MustCompile(`^[a-z0-9_-]{1,28}$`)

// Image returns an ISO 9660 image with Rock Ridge names. The label and the
// names are of lower-case letters, digits, hyphens and underscores.
func Image(label string, files map[string][]byte) ([]byte, error) {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range append([]string{label}, names...) {
		if !validName.MatchString(name) {
			return nil, fmt.Errorf("%q cannot be a name in a CD-ROM image", name)
		}
	}

	directory := slices.Concat(
		record("\x00", rootDirectory, sectorSize, directoryMode,
			entry("SP", []byte{0xbe, 0xef, 0}), posix(directoryMode),
			entry("CE", both32(continuation), both32(0), both32(len(rockRidge)))),
		record("\x01", rootDirectory, sectorSize, directoryMode, posix(directoryMode)),
	)
	var contents []byte
	for _, name := range names {
		// Linux maps this plain name back to the real one too, so the files are
		// found even where Rock Ridge is turned off.
		plain := strings.ToUpper(name) + ".;1"
		directory = append(directory, record(plain, firstFile+len(contents)/sectorSize, len(files[name]), fileMode,
			posix(fileMode), entry("NM", []byte{0}, []byte(name)))...)
		contents = append(contents, files[name]...)
		contents = append(contents, make([]byte, -len(contents)&(sectorSize-1))...)
	}
	if len(directory) > sectorSize {
		return nil, fmt.Errorf("%d files are too many for one sector of a CD-ROM image", len(files))
	}

	sectors := firstFile + len(contents)/sectorSize + padding
	image := make([]byte, sectors*sectorSize)
	put := func(sector int, data []byte) { copy(image[sector*sectorSize:], data) }
	put(primaryDescriptor, descriptor(label, sectors))
	put(terminator, []byte("\xffCD001\x01"))
	put(littleEndianPaths, pathTable(binary.LittleEndian))
	put(bigEndianPaths, pathTable(binary.BigEndian))
	put(rootDirectory, directory)
	put(continuation, rockRidge)
	put(firstFile, contents)
	return image, nil
}

// descriptor returns the primary volume descriptor (ECMA-119, 8.4).
func descriptor(label string, sectors int) []byte {
	blanks := func(n int) []byte { return []byte(strings.Repeat(" ", n)) }
	epoch, never := []byte("1970010100000000\x00"), []byte("0000000000000000\x00")
	return slices.Concat(
		[]byte("\x01CD001\x01\x00"),
		blanks(32), // system
		[]byte(label), blanks(32-len(label)),
		make([]byte, 8), both32(sectors), make([]byte, 32),
		both16(1), both16(1), // a set of one volume, and this is the first
		both16(sectorSize),
		both32(len(pathTable(binary.LittleEndian))),
		binary.LittleEndian.AppendUint32(nil, littleEndianPaths), make([]byte, 4),
		binary.BigEndian.AppendUint32(nil, bigEndianPaths), make([]byte, 4),
		record("\x00", rootDirectory, sectorSize, directoryMode),
		blanks(4*128+3*37),         // who made it, and the files that would say more
		epoch, epoch, never, never, // created, modified, expires, effective
		[]byte{1},
	)
}

// pathTable lists the root, which is its own parent (ECMA-119, 9.4).
func pathTable(order binary.AppendByteOrder) []byte {
	return append(order.AppendUint16(order.AppendUint32([]byte{1, 0}, rootDirectory), 1), 0, 0)
}

// record returns a directory record (ECMA-119, 9.1).
func record(name string, sector, size, mode int, entries ...[]byte) []byte {
	var flags byte
	if mode == directoryMode {
		flags = 2
	}
	even := func(b []byte) []byte { return append(b, make([]byte, len(b)%2)...) }
	r := even(slices.Concat(
		[]byte{0, 0}, both32(sector), both32(size),
		[]byte{70, 1, 1, 0, 0, 0, 0}, // 1 January 1970
		[]byte{flags, 0, 0}, both16(1),
		[]byte{byte(len(name))}, []byte(name),
	))
	r = even(append(r, slices.Concat(entries...)...))
	r[0] = byte(len(r))
	return r
}

// posix returns the entry for a mode, with one link and root as the owner.
func posix(mode int) []byte {
	return entry("PX", both32(mode), both32(1), both32(0), both32(0))
}

// entry returns a system use entry, which is how Rock Ridge extends a record.
func entry(signature string, fields ...[]byte) []byte {
	data := slices.Concat(fields...)
	return slices.Concat([]byte(signature), []byte{byte(4 + len(data)), 1}, data)
}

// both16 and both32 return a number in both byte orders, as the format has most.
func both16(n int) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, uint16(n)), uint16(n))
}

func both32(n int) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}
