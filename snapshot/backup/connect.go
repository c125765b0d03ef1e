package backup

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob"
)

// Kopia opens a repository only from a config file that names a type of storage.
// Ours names one that is open already, so no key is ever written to a disk.
const storageType = "kubepve"

// owner is the user and the host as which all of kubepve appears to Kopia.
const owner = "kubepve"

type openStorage struct{}

var registerStorage = sync.OnceFunc(func() {
	blob.AddSupportedStorage(storageType, struct{}{}, func(ctx context.Context, _ *struct{}, _ bool) (blob.Storage, error) {
		if storage, is := ctx.Value(openStorage{}).(blob.Storage); is {
			return storage, nil
		}
		return nil, errors.New("only kubepve can open this storage")
	})
})

// connect opens Kopia on the storage, with no cache.
func (r *Repository) connect(ctx context.Context) error {
	registerStorage()
	dir, err := os.MkdirTemp("", "kubepve")
	if err != nil {
		return err
	}
	r.release = func() { _ = os.RemoveAll(dir) }
	config, _ := json.Marshal(repo.LocalConfig{ // It has only plain values.
		Storage:       &blob.ConnectionInfo{Type: storageType, Config: struct{}{}},
		ClientOptions: repo.ClientOptions{Username: owner, Hostname: owner},
	})
	path := filepath.Join(dir, "config")
	var opened repo.Repository
	if err = os.WriteFile(path, config, 0o600); err == nil {
		opened, err = repo.Open(context.WithValue(ctx, openStorage{}, r.storage), path, r.opts.Password, &repo.Options{
			TimeNowFunc: r.now, DisableRepositoryLog: true, DoNotWaitForUpgrade: true,
			OnFatalError: func(error) {}, // The default exits. The call fails all the same.
		})
	}
	if err != nil {
		r.release()
		return err
	}
	r.kopia = opened.(repo.DirectRepository)
	return nil
}
