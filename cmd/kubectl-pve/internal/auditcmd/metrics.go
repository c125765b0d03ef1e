package auditcmd

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubepve/kubepve/audit"
)

// metricsOf returns the report for Prometheus. Every check has its series even at
// zero, so that an alert ends when its fault does.
func metricsOf(r *audit.Report) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		g := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "kubepve", Subsystem: "doctor", Name: name, Help: help}, labels)
		registry.MustRegister(g)
		return g
	}
	findings := gauge("findings", "Findings of the last run.", "check", "severity")
	complete := gauge("check_complete", "Whether the check could look at everything.", "check")
	gauge("last_run_timestamp_seconds", "When the last run began.").WithLabelValues().Set(float64(r.Time.Unix()))

	for _, check := range audit.Checks() {
		for _, severity := range []audit.Severity{audit.Error, audit.Warning, audit.Info} {
			findings.WithLabelValues(string(check), string(severity))
		}
		series := complete.WithLabelValues(string(check))
		if !slices.ContainsFunc(r.NotChecked, func(gap audit.Gap) bool { return gap.Check == check }) {
			series.Set(1)
		}
	}
	for _, f := range r.Findings {
		findings.WithLabelValues(string(f.Check), string(f.Severity)).Inc()
	}
	return registry
}
