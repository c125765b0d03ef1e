package placefile

import "testing"

func FuzzWhatIsReadIsAValidProblem(f *testing.F) {
	for _, seed := range []string{
		"hosts: [{name: a, cpu: 4, memory: 8Gi, storage: {lvm: 1Ti}}]\ngroups: [{name: g, count: 2, cpu: 1, memory: 1Gi, maxPerHost: 2}]\ncurrent: {g-1: a}",
		"hosts: [{name: a}, {name: a}]\ngroups: [{name: g, count: -1}]",
		"hosts: [{name: a, memory: 8}]\ngroups: [{name: g, vms: [x], pins: {x: b}, affinity: [{group: h}]}]",
		"cpuOvercommit: .nan", "groups: [null]", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		problem, err := Parse("placement.yaml", []byte("apiVersion: kubepve.dev/v1alpha1\nkind: Placement\n"+body))
		if err != nil {
			return
		}
		if err := problem.Validate(); err != nil {
			t.Errorf("%q was accepted, but: %v", body, err)
		}
	})
}
