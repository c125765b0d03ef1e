package blobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/blob/sharded"
)

// fileSystem is a directory tree here or on an SFTP server.
type fileSystem interface {
	Open(name string) (io.ReadSeekCloser, error)
	Create(name string) (newFile, error)
	Stat(name string) (fs.FileInfo, error)
	ReadDir(name string) ([]fs.FileInfo, error)
	MkdirAll(name string) error
	// Rename makes the new name durable too, where it can.
	Rename(from, to string) error
	Remove(name string) error
}

type newFile interface {
	io.ReaderFrom
	io.Closer
	Sync() error
}

// A mount lends its file system. It may call work again after a lost connection.
type mount interface {
	use(ctx context.Context, work func(fileSystem) error) error
	close()
}

// files lays blobs out as Kopia's own back ends for a directory and SFTP do. Those
// do not sync what they write, and leave half a file behind when the disk is full.
type files struct {
	sharded.Storage
	blob.DefaultProviderImplementation
	mount mount
}

// partials holds the files that are being written.
const partials = ".partial"

func openFiles(ctx context.Context, m mount, root string) (blob.Storage, Contents, error) {
	f := &files{mount: m}
	entries, err := f.ReadDir(ctx, root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.close()
		return nil, 0, err
	}
	holds := Nothing
	for _, entry := range entries {
		if name := entry.Name(); name == "kopia.repository.f" {
			holds = Repository
			break
		} else if !strings.HasPrefix(name, ".") && !slices.Contains([]string{"lost+found", "kopia.blobcfg.f"}, name) {
			holds = SomethingElse
		}
	}
	f.Storage = sharded.New(f, root, sharded.Options{ListParallelism: 8}, holds != Repository)
	return f, holds, nil
}

func (f *files) ConnectionInfo() blob.ConnectionInfo { return blob.ConnectionInfo{} }
func (f *files) DisplayName() string                 { return f.RootPath }

func (f *files) Close(context.Context) error {
	f.mount.close()
	return nil
}

func (f *files) GetBlobFromPath(ctx context.Context, _, name string, offset, length int64, out blob.OutputBuffer) error {
	return orNotFound(f.mount.use(ctx, func(disk fileSystem) error {
		out.Reset()
		file, err := disk.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if length < 0 {
			_, err = io.Copy(out, file)
			return err
		}
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return err
		}
		// SFTP has all the requests of one large read under way at once.
		buffer := buffers.Get().(*[1 << 20]byte)
		defer buffers.Put(buffer)
		if _, err := io.CopyBuffer(out, io.LimitReader(file, length), buffer[:]); err != nil {
			return err
		}
		return blob.EnsureLengthExactly(out.Length(), length)
	}))
}

var buffers = sync.Pool{New: func() any { return new([1 << 20]byte) }}

func (f *files) GetMetadataFromPath(ctx context.Context, _, name string) (m blob.Metadata, err error) {
	err = f.mount.use(ctx, func(disk fileSystem) error {
		info, err := disk.Stat(name)
		if err == nil {
			m = blob.Metadata{Length: info.Size(), Timestamp: info.ModTime()}
		}
		return err
	})
	return m, orNotFound(err)
}

func (f *files) PutBlobInPath(ctx context.Context, dir, name string, data blob.Bytes, opts blob.PutOptions) error {
	switch {
	case opts.HasRetentionOptions() || opts.DoNotRecreate:
		return blob.ErrUnsupportedPutBlobOption
	case !opts.SetModTime.IsZero():
		return blob.ErrSetTimeUnsupported
	}
	return f.mount.use(ctx, func(disk fileSystem) error {
		partial := path.Join(f.RootPath, partials, path.Base(name)+"."+rand.Text())
		err := inDirectory(disk, path.Dir(partial), func() error { return write(disk, partial, data) })
		if err == nil {
			err = inDirectory(disk, dir, func() error { return disk.Rename(partial, name) })
		}
		if err != nil {
			_ = disk.Remove(partial) // Failing that, Sweep does.
			return err
		}
		if opts.GetModTime == nil {
			return nil
		}
		info, err := disk.Stat(name)
		if err == nil {
			*opts.GetModTime = info.ModTime()
		}
		return err
	})
}

func write(disk fileSystem, name string, data blob.Bytes) error {
	file, err := disk.Create(name)
	if err != nil {
		return err
	}
	// Knowing the length, SFTP need not wait for each packet's answer.
	_, err = file.ReadFrom(io.LimitReader(data.Reader(), int64(data.Length())))
	return cmp.Or(err, file.Sync(), file.Close())
}

// inDirectory makes the directory only if the work needs that.
func inDirectory(disk fileSystem, dir string, work func() error) error {
	if err := work(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := disk.MkdirAll(dir); err != nil {
		return err
	}
	return work()
}

func (f *files) DeleteBlobInPath(ctx context.Context, _, name string) error {
	if err := f.mount.use(ctx, func(disk fileSystem) error { return disk.Remove(name) }); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f *files) ReadDir(ctx context.Context, dir string) (entries []fs.FileInfo, err error) {
	err = f.mount.use(ctx, func(disk fileSystem) (err error) {
		entries, err = disk.ReadDir(dir)
		return err
	})
	return entries, err
}

// sweep removes what killed runs were writing. Others may be asking for a lock meanwhile.
func (f *files) sweep(ctx context.Context) error {
	entries, err := f.ReadDir(ctx, path.Join(f.RootPath, partials))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), lockPrefix) {
			err = errors.Join(err, f.DeleteBlobInPath(ctx, "", path.Join(f.RootPath, partials, entry.Name())))
		}
	}
	return err
}

func orNotFound(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return blob.ErrBlobNotFound
	}
	return err
}
