// Package metrics reports a run of a schedule to Prometheus.
//
// Use it where a run is too short to be scraped: it pushes to a Pushgateway, or
// writes a file for node_exporter's textfile collector.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/push"

	"github.com/kubepve/kubepve/snapshot"
)

// Run is what one run has done.
type Run struct {
	// Backups says that it is about those, and not snapshots.
	Backups  bool
	Finished time.Time
	Duration time.Duration
	// Success is false if anything failed.
	Success bool
	// Created and Pruned count snapshots, and Failed the claims that got none.
	Created, Failed, Pruned int
	Pools                   []snapshot.Pool
	// These are bytes: read from the hosts, and added to and freed in the repository.
	Read, Added, Freed int64
}

// WriteFile replaces the file at path in one step, so that it is never read
// half written.
func (r Run) WriteFile(path string) error {
	if err := prometheus.WriteToTextfile(path, r.registry()); err != nil {
		return fmt.Errorf("writing metrics: %w", err)
	}
	return nil
}

// Push replaces the job's metrics at a Pushgateway. A user and password in the
// address are sent as basic authentication, and appear in no error.
func (r Run) Push(ctx context.Context, address, job string) error {
	gateway, err := url.Parse(address)
	if err != nil || gateway.Host == "" {
		return errors.New("the Pushgateway's address must be a URL, as in http://pushgateway.example.com:9091")
	}
	user := gateway.User
	gateway.User = nil
	pusher := push.New(gateway.String(), job).Gatherer(r.registry())
	if password, ok := user.Password(); ok {
		pusher = pusher.BasicAuth(user.Username(), password)
	}
	if err := pusher.PushContext(ctx); err != nil {
		return fmt.Errorf("pushing metrics: %w", err)
	}
	return nil
}

func (r Run) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	noun := "snapshot"
	if r.Backups {
		noun = "backup"
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "kubepve_" + noun, Name: name, Help: help}, labels)
		registry.MustRegister(vector)
		return vector
	}
	set := func(name, help string, value float64) { gauge(name, help).WithLabelValues().Set(value) }
	success := 0.0
	if r.Success {
		success = 1
	}
	set("last_run_timestamp_seconds", "When the last run ended.", float64(r.Finished.Unix()))
	set("last_run_duration_seconds", "How long the last run took.", r.Duration.Seconds())
	set("last_run_success", "1 if nothing failed in the last run.", success)
	set("created", "How many "+noun+"s the last run took.", float64(r.Created))
	set("failed", "Claims that got no "+noun+" in the last run.", float64(r.Failed))
	set("pruned", "How many "+noun+"s the last run removed.", float64(r.Pruned))
	if r.Backups {
		set("read_bytes", "What the last run read from the hosts.", float64(r.Read))
		set("added_bytes", "What the last run added to the repository.", float64(r.Added))
		set("freed_bytes", "What the last run freed in the repository.", float64(r.Freed))
	}

	size := gauge("pool_size_bytes", "The size of a storage.", "host", "storage")
	free := gauge("pool_free_bytes", "The free room of a storage.", "host", "storage")
	metadata := gauge("pool_metadata_free_ratio", "The free share of a storage's metadata.", "host", "storage")
	for _, pool := range r.Pools {
		size.WithLabelValues(pool.Host, pool.Storage).Set(float64(pool.Total))
		free.WithLabelValues(pool.Host, pool.Storage).Set(float64(pool.Free))
		metadata.WithLabelValues(pool.Host, pool.Storage).Set(pool.MetadataFree)
	}
	return registry
}
