package snapshot_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/test/sandbox"
)

// imageSummary keeps what an image holds besides zeros at its end, and its size.
type imageSummary struct {
	start []byte
	size  int64
}

func (s *imageSummary) Write(p []byte) (int, error) {
	if bytes.Count(p, []byte{0}) < len(p) {
		s.start = append(append(s.start, make([]byte, s.size-int64(len(s.start)))...), bytes.TrimRight(p, "\x00")...)
	}
	s.size += int64(len(p))
	return len(p), nil
}

func TestAnExportIsTheWholeImageOrAnError(t *testing.T) {
	for name, r := range map[string]*rig{"dir": onDir, "lvmthin": onLVM} {
		t.Run(name, func(t *testing.T) {
			l := r.lab(t)
			claim := l.spoilt(sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet, Replicas: 1})[0]
			var counted progress.Event
			client := l.connect(l.cluster.Config, l.hosts, snapshot.WithOnEvent(func(e progress.Event) {
				if e.TotalBytes > 0 {
					counted = e
				}
			}))
			var image imageSummary
			exported, err := client.Export(t.Context(), l.ns, claim, "s", &image)
			l.must(err)
			if string(image.start) != "good" || image.size != exported.Size || counted.Bytes != image.size || counted.TotalBytes != image.size {
				t.Errorf("got %.20q in %d bytes of %d, and the event %+v", image.start, image.size, exported.Size, counted)
			}

			_, err = client.Export(t.Context(), l.ns, claim, "t", &image)
			l.refused(err, snapshot.ErrNotFound, "its newest are s")
			reader, closed := io.Pipe()
			l.must(reader.Close())
			_, err = client.Export(t.Context(), l.ns, claim, "s", closed)
			l.refused(err, io.ErrClosedPipe)
		})
	}
}
