package backup_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/host"
)

// Back a namespace up, and make its claims again after it has been lost.
func Example() {
	var (
		ctx  = context.Background()
		kube *rest.Config // from a kubeconfig
		shop = snapshot.Selection{Namespaces: []string{"shop"}, All: true}
	)
	repository, err := backup.Open(ctx, backup.Options{Location: "sftp://backup@nas.example.com/srv/kubepve", Password: os.Getenv("PASSWORD")})
	if err != nil {
		panic(err)
	}
	defer repository.Close()
	client, err := snapshot.Connect(ctx, kube, []host.Option{host.WithUser("root")})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	plan, err := client.PlanBackup(ctx, repository, snapshot.CreateOptions{Selection: shop})
	if err != nil {
		panic(err)
	}
	if _, err := client.Backup(ctx, plan); err != nil {
		panic(err)
	}

	recovery, err := client.PlanRecover(ctx, snapshot.RecoverOptions{Selection: shop, From: repository})
	if err != nil {
		panic(err)
	}
	if _, err := client.Restore(ctx, recovery); err != nil {
		panic(err)
	}
}

func ExampleInit() {
	dir, err := os.MkdirTemp("", "backups")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	made, err := backup.Init(context.Background(), backup.Options{Location: dir, Password: "a long password"})
	fmt.Println(made, err)
	_, err = backup.Open(context.Background(), backup.Options{Location: dir, Password: "a guess"})
	fmt.Println(errors.Is(err, backup.ErrWrongPassword))
	// Output:
	// true <nil>
	// true
}
