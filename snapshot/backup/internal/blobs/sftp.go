package blobs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/pkg/sftp"

	"github.com/kubepve/kubepve/snapshot/host"
)

// retries are the pauses before each new try after a lost connection.
var retries = []time.Duration{0, time.Second, 4 * time.Second}

// remote is an SFTP server behind the user's ssh.
type remote struct {
	command func() *exec.Cmd

	mu      sync.Mutex
	session *session
}

func newSFTP(ctx context.Context, address string, opts []host.Option) (*remote, error) {
	command, err := host.SFTP(address, opts...)
	if err != nil {
		return nil, err
	}
	r := &remote{command: command}
	_, err = r.connect(ctx, nil)
	return r, err
}

func (r *remote) use(ctx context.Context, work func(fileSystem) error) error {
	var lost *session
	for try := 0; ; try++ {
		s, err := r.connect(ctx, lost)
		if err == nil {
			// Its calls take no context, so they are ended by way of the connection.
			stop := context.AfterFunc(ctx, s.kill)
			err = work(s)
			if stop(); err == nil || s.answers() {
				return s.explain(err)
			}
			lost, err = s, fmt.Errorf("the connection was lost: %w", err)
		}
		if try == len(retries) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retries[try]):
		}
	}
}

// connect returns the open session, unless that is the lost one.
func (r *remote) connect(ctx context.Context, lost *session) (*session, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if r.session != nil && r.session != lost {
		return r.session, nil
	}
	r.disconnect()

	var complaint bytes.Buffer
	s := &session{ssh: r.command()}
	s.ssh.Stderr, s.ssh.WaitDelay = &complaint, time.Second
	in, errIn := s.ssh.StdinPipe()
	out, errOut := s.ssh.StdoutPipe()
	err := cmp.Or(errIn, errOut, s.ssh.Start())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, s.kill)()
	if s.Client, err = sftp.NewClientPipe(out, in, sftp.UseConcurrentWrites(true)); err != nil {
		s.kill()
		_ = s.ssh.Wait()
		return nil, fmt.Errorf("no SFTP session: %s", cmp.Or(strings.Join(strings.Fields(complaint.String()), " "), err.Error()))
	}
	r.session = s
	return s, nil
}

func (r *remote) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.disconnect()
}

func (r *remote) disconnect() {
	if s := r.session; s != nil {
		s.kill()
		_, _ = s.ssh.Wait(), s.Close()
	}
	r.session = nil
}

// session is one run of ssh.
type session struct {
	*sftp.Client
	ssh *exec.Cmd
}

func (s *session) kill() { _ = s.ssh.Process.Kill() }

func (s *session) answers() bool {
	_, err := s.Getwd()
	return err == nil
}

// explain gives the likely meaning of the one error that SFTP has for the rest.
func (s *session) explain(err error) error {
	if status, is := errors.AsType[*sftp.StatusError](err); is && status.FxCode() == sftp.ErrSSHFxFailure {
		return fmt.Errorf("%w; the server's disk or quota may be full", err)
	}
	return err
}

func (s *session) Open(name string) (io.ReadSeekCloser, error) { return s.Client.Open(name) }
func (s *session) Rename(from, to string) error                { return s.PosixRename(from, to) }

func (s *session) Create(name string) (newFile, error) {
	file, err := s.Client.Create(name)
	if _, can := s.HasExtension("fsync@openssh.com"); !can {
		return unsynced{file}, err
	}
	return file, err
}

// unsynced is a file on a server that cannot be told to sync it.
type unsynced struct{ *sftp.File }

func (unsynced) Sync() error { return nil }
