package storage_test

import (
	"fmt"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func ExampleSpace_Check() {
	space := storage.Space{Total: 500 << 30, Free: 20 << 30, MetadataFree: 0.9}
	fmt.Println(space.Check(0.10))
	// Output: not enough free space: 4.0% of 500 GiB is free, and the floor is 10%; prune snapshots or extend the storage
}
