package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/snapshot"
)

func ExampleRun_WriteFile() {
	dir, err := os.MkdirTemp("", "textfile")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	run := metrics.Run{
		Finished: time.Unix(1000, 0), Duration: 3 * time.Second, Success: true, Created: 12, Pruned: 9,
		Pools: []snapshot.Pool{{Host: "pve1", Storage: "fast", Total: 4096, Free: 1024, MetadataFree: 0.9}},
	}
	path := filepath.Join(dir, "kubepve.prom")
	if err := run.WriteFile(path); err != nil {
		fmt.Println(err)
	}
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "#") {
			fmt.Print(line)
		}
	}
	// Output:
	// kubepve_snapshot_created 12
	// kubepve_snapshot_failed 0
	// kubepve_snapshot_last_run_duration_seconds 3
	// kubepve_snapshot_last_run_success 1
	// kubepve_snapshot_last_run_timestamp_seconds 1000
	// kubepve_snapshot_pool_free_bytes{host="pve1",storage="fast"} 1024
	// kubepve_snapshot_pool_metadata_free_ratio{host="pve1",storage="fast"} 0.9
	// kubepve_snapshot_pool_size_bytes{host="pve1",storage="fast"} 4096
	// kubepve_snapshot_pruned 9
}

func TestPushSendsThePasswordAndNeverShowsIt(t *testing.T) {
	requests := make(chan string, 1)
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		requests <- fmt.Sprint(r.Method, " ", r.URL.Path, " ", user, " ", password)
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer gateway.Close()

	err := metrics.Run{}.Push(t.Context(), strings.Replace(gateway.URL, "//", "//ops:hush@", 1), "nightly")
	if err == nil || !strings.Contains(err.Error(), "502") || strings.Contains(err.Error(), "hush") {
		t.Fatalf("got %v, want the status and no password", err)
	}
	if got, want := <-requests, "PUT /metrics/job/nightly ops hush"; got != want {
		t.Errorf("the gateway saw %q, want %q", got, want)
	}
}
