package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestAReleaseIsOneThatHelmCanListAndUpgrade(t *testing.T) {
	f := newFixture(t)
	set := setOf(f.helm("{hostname: one}"))
	f.want(f.plan(set), "create addon NAME")
	f.apply(set)
	f.want(string(f.run("list")), "NAME", "deployed", "app-1.0.0")
	if status := must(f.client.Status(t.Context(), set))[0]; !status.Ready || status.Version != "1.0.0" {
		t.Errorf("status: %+v", status)
	}

	// Neither tool's fields get in the other's way.
	f.run("upgrade", f.name, "testdata/app", "--set", "tag=v2,hostname=two")
	set = setOf(f.helm("{}"))
	f.want(f.plan(set), "values.tag: v2 ->  drift=false")
	f.apply(set)
	if hostname := f.deployment().Spec.Template.Spec.Hostname; hostname != "" {
		t.Errorf("the hostname %s is still set", hostname)
	}
}

func TestAPlanShowsEachChangeAndNoSecret(t *testing.T) {
	f := newFixture(t)
	f.apply(setOf(f.helm("{password: old-marker}")))
	must(f.cluster.Client.AppsV1().Deployments(f.name).Patch(t.Context(), f.name, types.MergePatchType,
		[]byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{}))
	must(f.cluster.Client.CoreV1().Secrets(f.name).Patch(t.Context(), f.name, types.MergePatchType,
		[]byte(`{"data":{"password":"bWFya2Vy"}}`), metav1.PatchOptions{}))

	f.want(fmt.Sprint(must(f.client.Status(t.Context(), setOf(f.helm("{}"))))), "false [Deployment NAME/NAME runs no pods")

	set := setOf(f.helm("{password: new-marker, tag: v2, service: true}"))
	plan := f.plan(set)
	f.want(plan, "update addon NAME", "values.tag:  -> v2", "values.password: (hidden) -> (hidden)", "Service NAME/NAME:  -> present",
		"Deployment NAME/NAME: spec.replicas: 0 -> 1 drift=true", "Secret NAME/NAME: data.password: (hidden) -> (hidden) drift=true")
	if strings.Contains(plan, "marker") || strings.Contains(plan, "bWFya2Vy") {
		t.Errorf("the plan shows a secret:\n%s", plan)
	}
	f.wantHistory("[{deployed}]")
	f.apply(set)
	if replicas := *f.deployment().Spec.Replicas; replicas != 1 {
		t.Errorf("there are %d replicas", replicas)
	}
}

func TestAnEditedLocalChartIsAnUpgrade(t *testing.T) {
	f := newFixture(t)
	a := f.helm("{}")
	f.apply(setOf(a))
	a.Chart.Path = t.TempDir()
	if err := errors.Join(os.CopyFS(a.Chart.Path, os.DirFS("testdata/app")),
		os.WriteFile(filepath.Join(a.Chart.Path, "values.yaml"), []byte("tag: v3"), 0o600)); err != nil {
		t.Fatal(err)
	}
	f.want(f.plan(setOf(a)), "chart: 1.0.0 (")
	f.apply(setOf(a))
	f.wantTag("v3")
}

func TestAddonsThatWaitForEachOtherComeUpTogether(t *testing.T) {
	f := newFixture(t)
	first, second := f.helm("{needs: second}"), f.helm("{needs: NAME}")
	second.Name = "second"
	f.apply(setOf(first, second))
}

func TestANewAddonDoesNotHoldUpTheUpgradeThatItWaitsFor(t *testing.T) {
	f := newFixture(t)
	f.apply(setOf(f.helm("{}")))
	second := f.helm("{needs: NAME-extra}")
	second.Name = "second"
	f.apply(setOf(f.helm("{extraSecret: true}"), second))
}

func TestAFailedUpgradeIsRolledBackWithItsStorageClass(t *testing.T) {
	f := newFixture(t)
	good := setOf(f.helm("{storageClass: [{name: NAME, cache: none}]}"))
	f.apply(good)
	f.failToApply(setOf(f.helm("{tag: broken, storageClass: [{name: NAME, cache: writeback}]}")),
		"gave up after 1s waiting for its pods", "Deployment NAME/NAME is not ready", "rolled back to revision 1")
	f.wantHistory("[{superseded} {failed} {deployed}]")
	f.wantTag("v1")
	f.wantCache("none")
	if plan := f.plan(good); plan != "" {
		t.Errorf("after the rollback the old file has a plan:\n%s", plan)
	}
}

func TestTheCNIIsNeverRolledBackOrRemoved(t *testing.T) {
	f := newFixture(t)
	good, bad := f.helm("{}"), f.helm("{tag: broken}")
	good.CNI, bad.CNI = true, true
	f.apply(setOf(good))
	f.failToApply(setOf(bad), "never rolled back")
	f.wantTag("broken")
	f.failToApply(addons.Set{Off: []addons.Addon{good}}, "it is the cluster's pod network")
	f.apply(setOf(good))
	f.wantHistory("[{superseded} {failed} {deployed}]")
}

func TestAFailedFirstInstallStaysAndSaysWhy(t *testing.T) {
	f := newFixture(t)
	bad := setOf(f.helm("{tag: broken}"))
	f.failToApply(bad, "it stays installed")
	if err := wait.For(t.Context(), time.Minute, "the pod's reason", func(ctx context.Context) error {
		if status := fmt.Sprint(must(f.client.Status(ctx, bad))); !strings.Contains(status, "ImagePullBackOff") {
			return errors.New(status)
		}
		return nil
	}); err != nil {
		t.Error(err)
	}
	good := setOf(f.helm("{}"))
	f.want(f.plan(good), "try its Helm release again")
	f.apply(good)
}

func TestAStorageClassChangesWithoutHarmToItsVolumes(t *testing.T) {
	f := newFixture(t)
	f.apply(setOf(f.helm("{storageClass: [{name: NAME, cache: none}]}")))
	must(f.cluster.Run(t.Context(), sandbox.Workload{Namespace: f.name, Name: "db", Class: f.name}))
	before := must(f.cluster.Volume(t.Context(), f.name, "db"))

	set := setOf(f.helm("{storageClass: [{name: NAME, cache: writeback}]}"))
	f.want(f.plan(set), "values.storageClass[0].cache: none -> writeback", "StorageClass NAME is replaced")
	f.apply(set)
	f.wantCache("writeback")
	if after := must(f.cluster.Volume(t.Context(), f.name, "db")); after != before {
		t.Errorf("the volume was %+v, and is %+v", before, after)
	}
	f.want(f.plan(setOf(f.helm("{}"))), "StorageClass NAME: present -> ", "is the class of 1 volume")
}

func TestAnotherOwnersObjectIsRefusedInThePlan(t *testing.T) {
	f := newFixture(t)
	f.want(f.plan(setOf(f.helm("{storageClass: [{name: data, cache: none}]}"))), "error: ", "StorageClass data exists and is not Helm's", "kubectl annotate")
	f.apply(setOf(f.helm("{}")))
	f.want(f.plan(setOf(f.addon(spec.DeliveryInline, "{}"))), "error: ", "only one owner")
}

func TestOnlyAReleaseOfOursGoesWhenTurnedOff(t *testing.T) {
	f := newFixture(t)
	off := addons.Set{Off: []addons.Addon{f.helm("{}")}}
	f.run("install", f.name, "testdata/app")
	f.apply(off)
	f.wantHistory("[{deployed}]")

	f.apply(setOf(f.helm("{tag: v2}")))
	f.apply(setOf(f.addon(spec.DeliveryExternal, "{tag: v3}")))
	theirs := f.helm("{}")
	theirs.Owner = "ProxmoxCSI"
	f.apply(addons.Set{Off: []addons.Addon{theirs}})
	f.wantTag("v2")
	f.want(f.plan(off), "delete addon NAME")
	f.apply(off)
	if _, err := f.cluster.Client.AppsV1().Deployments(f.name).Get(t.Context(), f.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("its Deployment: %v", err)
	}
}

func TestOnlyWhatWasApprovedIsDone(t *testing.T) {
	f := newFixture(t)
	set := setOf(f.helm("{tag: v2}"))
	stale := func(why string, approved []change.Step) {
		t.Helper()
		if _, err := f.client.Apply(t.Context(), set, approved); !errors.Is(err, change.ErrStalePlan) {
			t.Errorf("%s: got %v", why, err)
		}
	}
	install := must(f.client.Plan(t.Context(), set)).Steps
	f.run("install", f.name, "testdata/app")
	stale("a release was installed by hand meanwhile", install)

	upgrade := must(f.client.Plan(t.Context(), set)).Steps
	f.run("upgrade", f.name, "testdata/app", "--set", "service=true")
	stale("the upgrade would delete a Service that is new", upgrade)

	if done := must(f.client.Apply(t.Context(), set, nil)); len(done) > 0 {
		t.Errorf("with no step approved it did %v", done)
	}
	f.wantTag("v1")
}

// dying lets some writes through. It then loses the reply to the last one, and
// all requests after it, as if the process had been killed.
type dying struct {
	http.RoundTripper
	writes *atomic.Int32
	kill   func()
}

func (d dying) RoundTrip(r *http.Request) (*http.Response, error) {
	killed := errors.New("killed")
	if d.writes.Load() <= 0 {
		return nil, killed
	}
	response, err := d.RoundTripper.RoundTrip(r)
	if err == nil && r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && d.writes.Add(-1) <= 0 {
		d.kill()
		return nil, errors.Join(killed, response.Body.Close())
	}
	return response, err
}

// applyAndDie reports whether Apply was killed before it was done.
func (f *fixture) applyAndDie(set addons.Set, afterWrites int) bool {
	ctx, kill := context.WithCancel(f.Context())
	defer kill()
	var writes atomic.Int32
	writes.Store(int32(afterWrites))
	config := rest.CopyConfig(f.cluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dying{next, &writes, kill} })
	err := planAndApply(ctx, must(delivery.New(config, nil, delivery.Options{})), set)
	if err != nil && ctx.Err() == nil {
		f.Fatal(err)
	}
	return ctx.Err() != nil
}

func TestAKillAfterAnyWriteIsMendedByTheNextApply(t *testing.T) {
	const enough = 10
	for writes := 1; writes <= enough; writes++ {
		t.Run(fmt.Sprint("write ", writes), func(t *testing.T) {
			f := newFixture(t)
			for _, cache := range []string{"none", "writeback"} { // an install, then an upgrade
				set := setOf(f.helm("{storageClass: [{name: NAME, cache: " + cache + "}]}"))
				killed := f.applyAndDie(set, writes)
				if writes == 1 {
					f.want(f.plan(set), "was left pending-")
				} else if writes == enough && killed {
					t.Error("there are more writes than this test tries")
				}
				f.apply(set)
				f.wantCache(cache)
			}
		})
	}
}

func TestTwoAppliesAtOnceBothSucceed(t *testing.T) {
	f := newFixture(t)
	for _, tag := range []string{"v1", "v2"} {
		set := setOf(f.helm("{tag: " + tag + "}"))
		var running sync.WaitGroup
		for range 2 {
			running.Go(func() {
				if err := planAndApply(t.Context(), must(delivery.New(f.cluster.Config, nil, delivery.Options{})), set); err != nil {
					t.Error(err)
				}
			})
		}
		running.Wait()
		if plan := f.plan(set); plan != "" {
			t.Errorf("the plan is:\n%s", plan)
		}
		f.wantTag(tag)
	}
}
