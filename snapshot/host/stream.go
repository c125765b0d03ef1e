package host

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"os/exec"
	"strings"
	"sync"
)

// A Streamer runs scripts that move bytes. The Runners of [Connections] are Streamers.
type Streamer interface {
	// Stream runs a script that reads in from descriptor 4, and writes to out on
	// descriptor 5. It returns all else that the script prints, also when it fails.
	// If the stream breaks or ctx ends, the script finds both descriptors closed.
	Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error)
}

func (l local) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error) {
	return stream(ctx, l.name, script, in, out, func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, l.shell[0], l.shell[1:]...) })
}

func (r *remote) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error) {
	if err := r.openSession(ctx); err != nil {
		return nil, err
	}
	defer r.sessions.release()
	return stream(ctx, r.name, script, in, out, r.session)
}

func (r refusal) Stream(context.Context, string, io.Reader, io.Writer) ([]byte, error) {
	return nil, r.err
}

// stream never lets the shell take the bytes for commands: they are sent only once it
// has read the whole script, which ends in "exit".
func stream(ctx context.Context, host, script string, in io.Reader, out io.Writer, command func(context.Context) *exec.Cmd) ([]byte, error) {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var printed bytes.Buffer
	cmd := command(running)
	cmd.Stderr, cmd.WaitDelay = &printed, closeTimeout
	detach(cmd)
	stdin, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	if err := cmp.Or(errIn, errOut, cmd.Start()); err != nil {
		return outcome{err: err}.result(ctx, host)
	}
	defer context.AfterFunc(running, func() { _, _ = stdin.Close(), stdout.Close() })()

	// A shell that is gone shows in its status, so failures to write to it do not count.
	_, _ = io.WriteString(stdin, "{\ntrap '' HUP PIPE\nprintf '"+started+"'\n{\n"+script+"\n} 4<&0 5>&1 >&2 </dev/null\nexit\n}\n")
	received, begun := bufio.NewReaderSize(stdout, 1<<20), false
	for line, err := "", error(nil); !begun && err == nil; begun = strings.HasSuffix(line, started) {
		line, err = received.ReadString('\n')
	}
	var sending sync.WaitGroup
	if begun {
		sending.Go(func() {
			defer stdin.Close()
			_, _ = io.Copy(stdin, failingReader{in, stop})
		})
		if _, err := io.Copy(out, received); err != nil {
			stop(err)
		}
	}
	err := cmd.Wait()
	sending.Wait()
	if ctx.Err() == nil && running.Err() != nil {
		return printed.Bytes(), context.Cause(running)
	}
	return outcome{started: begun, stdout: printed.Bytes(), stderr: oneLine(printed.String()), err: err}.result(ctx, host)
}

// failingReader tells of a failure to read, which io.Copy would mix with those to write.
type failingReader struct {
	reader io.Reader
	failed func(error)
}

func (r failingReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && err != io.EOF {
		r.failed(err)
	}
	return n, err
}
