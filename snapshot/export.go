package snapshot

import (
	"context"
	"errors"
	"io"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Export writes the raw image of a claim's snapshot to w, with zeros for its holes.
// No pod is stopped, and the claim may have been deleted. The image is whole only if
// the error is nil. Each of the client's hosts must be a host.Streamer.
func (c *Client) Export(ctx context.Context, namespace, claim, name string, w io.Writer) (Snapshot, error) {
	if name == "" {
		return Snapshot{}, errors.New("an export needs the snapshot's name")
	}
	s, err := c.survey(ctx, Claim(namespace, claim))
	if err != nil {
		return Snapshot{}, err
	}
	subject := key(namespace, claim)
	opts := RestoreOptions{Snapshot: name}
	all, err := s.sourcesAnywhere(ctx, opts)
	if err != nil {
		return Snapshot{}, err
	}
	picked, err := s.pick(ctx, all, opts)
	source := picked[subject]
	for _, warning := range s.warnings {
		c.onEvent.Report(subject, progress.Warning, "%s", warning)
	}
	if err != nil {
		return Snapshot{}, err
	}
	image := &imageWriter{to: w, onEvent: c.onEvent, zeros: make([]byte, storage.BlockSize), event: progress.Event{
		Subject: subject, State: progress.Working, Step: StepExport, TotalBytes: source.Size, Message: "reading snapshot " + name,
	}}
	if err := image.copy(ctx, source); err != nil {
		c.onEvent.In(StepExport).Report(subject, progress.Failed, "stopped after %s; the image is not whole", words.Size(image.event.Bytes))
		return Snapshot{}, err
	}
	c.onEvent.In(StepExport).Report(subject, progress.Done, "exported %s", words.Size(source.Size))
	return source.Snapshot, nil
}

// imageWriter turns a snapshot's pieces into an image, and counts it in event.
type imageWriter struct {
	to      io.Writer
	onEvent progress.Func
	event   progress.Event
	zeros   []byte
}

func (w *imageWriter) copy(ctx context.Context, source located) error {
	contents, err := source.store.ops.Contents(ctx, source.stored, nil)
	if err != nil {
		return err
	}
	err = contents.Read(ctx, func(offset int64, data []byte) error {
		if err := w.fillTo(ctx, offset); err != nil {
			return err
		}
		return w.write(data)
	})
	if err != nil {
		return err
	}
	return w.fillTo(ctx, source.Size)
}

func (w *imageWriter) fillTo(ctx context.Context, offset int64) error {
	for w.event.Bytes < offset {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := w.write(w.zeros[:min(offset-w.event.Bytes, storage.BlockSize)]); err != nil {
			return err
		}
	}
	return nil
}

func (w *imageWriter) write(data []byte) error {
	n, err := w.to.Write(data)
	if w.event.Bytes += int64(n); w.onEvent != nil {
		w.onEvent(w.event)
	}
	return err
}
