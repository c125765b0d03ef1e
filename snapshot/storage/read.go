package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// BlockSize is the most that [Contents.Read] hands over at once. No piece crosses a multiple of it.
const BlockSize = 1 << 20

// Extent is a range of a volume, in bytes.
type Extent struct{ Offset, Length int64 }

// Contents is the part of a snapshot that has to be read to know all of it.
type Contents struct {
	// Relative says that the rest is as in the base. Otherwise the rest is zeros.
	Relative bool
	// Bytes is how much comes from the host, or 0 if that is not known beforehand.
	Bytes int64

	storage  *Storage
	snapshot Snapshot
	vars     script.Vars
	extents  []placed
}

// placed is an extent, and where the host's file or device has it.
type placed struct {
	Extent
	at int64
}

// zeros is the place of an extent that was discarded.
const zeros = -1

// Contents finds a snapshot's allocated blocks or, on LVM-thin and RBD, those in which it
// differs from a base: an earlier snapshot of the volume, or nil. A base that is gone, or
// that the storage cannot compare, is passed over.
func (s *Storage) Contents(ctx context.Context, of Snapshot, base *Snapshot) (*Contents, error) {
	c := &Contents{storage: s, snapshot: of, vars: script.Vars{"volume": of.Volume, "base": ""}}
	var err error
	if c.vars["source"], err = s.object(of.Volume, of.Name); err == nil && base != nil && base.Volume == of.Volume && base.Size == of.Size {
		c.vars["base"], err = s.object(base.Volume, base.Name)
	}
	if err != nil {
		return nil, c.wrap(err)
	}
	reply := s.call(ctx, "list_extents", c.vars)
	if err := reply.scan(&c.Relative); err != nil {
		return nil, c.wrap(err)
	}
	if !c.Relative {
		c.vars["base"] = ""
	}
	for line := range strings.Lines(string(reply.output)) {
		if numbers, is := strings.CutPrefix(line, "extent "); is {
			var e placed
			if _, err := fmt.Sscan(numbers, &e.Offset, &e.Length, &e.at); err != nil {
				return nil, c.wrap(fmt.Errorf("the host's report %q is not understood: %w", line, err))
			}
			c.add(e)
		}
	}
	return c, nil
}

func (c *Contents) wrap(err error) error {
	return c.storage.wrap("reading snapshot "+c.snapshot.Name+" of", c.snapshot.Volume, err)
}

// add joins near extents, since each costs a process on the host. It reads a gap
// along with them only if that at most doubles the bytes.
func (c *Contents) add(e placed) {
	if e.Length = min(e.Length, c.snapshot.Size-e.Offset); e.Length <= 0 {
		return
	}
	if e.at != zeros {
		c.Bytes += e.Length
	}
	if n := len(c.extents); n > 0 {
		last := &c.extents[n-1]
		gap := e.Offset - last.Offset - last.Length
		// Between two clusters of a qcow2 file there may be others, or its own tables.
		inLine := e.at != zeros && last.at != zeros && e.at-last.at == e.Offset-last.Offset && (gap == 0 || c.storage.kind.TracksChanges)
		if inLine && gap >= 0 && gap <= min(e.Length, BlockSize) {
			last.Length, c.Bytes = last.Length+gap+e.Length, c.Bytes+gap
			return
		}
	}
	c.extents = append(c.extents, e)
}

// Read calls put with each piece, in order of their offsets. The data is valid only during the call.
func (c *Contents) Read(ctx context.Context, put func(offset int64, data []byte) error) error {
	var asked bytes.Buffer
	for _, e := range c.extents {
		if e.at != zeros {
			fmt.Fprintln(&asked, e.at, e.Length)
		}
	}
	received, sent := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() error {
		err := c.storage.stream(ctx, "send", c.vars, &asked, sent)
		_ = sent.CloseWithError(err)
		return err
	})
	p := &pieces{from: received, size: c.snapshot.Size, put: put, buffer: make([]byte, BlockSize)}
	var err error
	switch c.storage.kind.Stream {
	case script.Ranges:
		err = p.readRanges(c.extents)
	case script.RBDDiff:
		err = p.readRBDDiff()
	case script.ZFSSend:
		err = p.readZFSSend()
	}
	_ = received.CloseWithError(cmp.Or(err, errors.New("the host sent more than was asked for")))
	return c.wrap(cmp.Or(err, sending.Wait()))
}

// pieces cuts extents at the blocks' bounds.
type pieces struct {
	from      io.Reader
	size, end int64
	put       func(offset int64, data []byte) error
	buffer    []byte
}

func (p *pieces) readRanges(extents []placed) error {
	for _, e := range extents {
		if err := p.read(e.Extent, e.at == zeros); err != nil {
			return err
		}
	}
	return nil
}

func (p *pieces) read(e Extent, isZeros bool) error {
	if e.Offset < p.end || e.Length < 0 || e.Length > p.size-e.Offset {
		return fmt.Errorf("the host's extent of %d bytes at %d is out of order, or past the volume's end", e.Length, e.Offset)
	}
	for p.end = e.Offset; p.end < e.Offset+e.Length; {
		data := p.buffer[:min(BlockSize-p.end%BlockSize, e.Offset+e.Length-p.end)]
		if isZeros {
			clear(data)
		} else if _, err := io.ReadFull(p.from, data); err != nil {
			return fmt.Errorf("at byte %d: %w", p.end, err)
		}
		if err := p.put(p.end, data); err != nil {
			return err
		}
		p.end += int64(len(data))
	}
	return nil
}

func (s *Storage) stream(ctx context.Context, function string, vars script.Vars, in io.Reader, out io.Writer) error {
	streamer, ok := s.runner.(host.Streamer)
	if !ok {
		return fmt.Errorf("%w: the host's Runner is no host.Streamer", ErrUnsupported)
	}
	output, err := streamer.Stream(ctx, s.kind.Call(function, vars), in, out)
	answers := script.Answers(output)
	if err != nil {
		answers = nil // The script can tell only that its stream broke, and not why.
	}
	return reply{answers: answers, err: err}.scan()
}
