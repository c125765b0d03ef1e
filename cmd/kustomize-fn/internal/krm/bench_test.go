package krm_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
)

// shop is four resources, of which the function changes one and checks another.
const shop = `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: NAME, namespace: shop, labels: {app: NAME}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: shop}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      containers:
      - name: app
        image: registry.example.com/app:1
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: NAME}}]
---
apiVersion: v1
kind: Service
metadata: {name: NAME, namespace: shop}
spec:
  selector: {app: NAME}
  ports: [{port: 80}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, namespace: shop}
data: {level: info}`

// BenchmarkTransformAndValidate runs the function in turn with one that does
// nothing, and reports the best of five runs of each. The targets are a ratio
// within 1.5 at 5,000 resources, and a time for each resource that stays level.
func BenchmarkTransformAndValidate(b *testing.B) {
	for _, size := range []int{500, 1000, 2500, 5000} {
		b.Run(fmt.Sprintf("resources=%d", size), func(b *testing.B) {
			var items []string
			for i := range size / 4 {
				items = append(items, strings.Split(strings.ReplaceAll(shop, "NAME", fmt.Sprint("app-", i)), "\n---\n")...)
			}
			input := resourceList(rules("{namespaces: [shop], storageClass: fast, autoResize: {threshold: 20%, increase: 5Gi, limit: 1Ti}}"), items...)

			var got outcome
			ours, baseline := time.Hour, time.Hour
			for b.Loop() {
				for range 5 {
					ours = min(ours, timed(func() { got = call(b, input).clean(b) }))
					baseline = min(baseline, timed(func() { doNothing(b, input) }))
				}
			}
			if changed := strings.Count(got.stdout, "storage_limit"); changed != size/4 {
				b.Fatalf("%d claims were changed, want %d", changed, size/4)
			}
			b.ReportMetric(float64(ours), "ns/op")
			b.ReportMetric(float64(baseline), "baseline-ns/op")
			b.ReportMetric(float64(ours)/float64(baseline), "x-baseline")
			b.ReportMetric(float64(ours.Microseconds())/float64(size), "µs/resource")
		})
	}
}

func timed(run func()) time.Duration {
	runtime.GC()
	start := time.Now()
	run()
	return time.Since(start)
}
