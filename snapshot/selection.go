package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubepve/kubepve/internal/words"
)

// Selection chooses claims. It says where, with Namespaces or AllNamespaces, and
// which, with names, a Selector or All. One that leaves either out is refused
// with [ErrEmptySelection], so an empty list never means everything.
//
// A name that matches nothing is an error that matches [ErrNotFound]. It stops
// any call that deletes or restores.
type Selection struct {
	// Namespaces has exactly one if Claims or Workloads are given.
	Namespaces    []string
	AllNamespaces bool
	// Claims are names. With Workloads, both are chosen.
	Claims []string
	// Workloads are named as for kubectl, as in "statefulset/db".
	Workloads []string
	// Selector chooses claims by their labels, as for kubectl.
	Selector string
	// All chooses every claim of the driver in the namespaces.
	All bool

	ExcludeNamespaces []string
	// ExcludeClaims are names, or namespace/name.
	ExcludeClaims []string

	// Cluster has the snapshots and backups be those that another cluster took of
	// claims of these names. It is that cluster's ID or the start of it, or [AnyCluster].
	Cluster string
}

// AnyCluster is the Selection.Cluster for all clusters' snapshots and backups.
const AnyCluster = "all"

const shortID = 8

// ShortID returns as much of a cluster's ID as messages show.
func ShortID(cluster string) string { return cluster[:min(len(cluster), shortID)] }

// Matches reports whether a claim, which need not exist, is chosen. The Workloads
// do not count, so have [Client.Resolve] turn them into names first.
func (s Selection) Matches(namespace, claim string, claimLabels map[string]string) bool {
	if s.named() {
		return s.allows(namespace, claim) && slices.Contains(s.Claims, claim)
	}
	selector, err := labels.Parse(s.Selector)
	return err == nil && s.allows(namespace, claim) && (s.All || !selector.Empty() && selector.Matches(labels.Set(claimLabels)))
}

// MatchesCluster reports whether Cluster, if it is set, names the cluster of that ID.
func (s Selection) MatchesCluster(id string) bool {
	return s.Cluster == AnyCluster || strings.HasPrefix(id, s.Cluster)
}

// Resolve returns the selection with the names of its workloads' claims, and with
// this cluster's ID unless it names a cluster.
func (c *Client) Resolve(ctx context.Context, selection Selection) (Selection, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return Selection{}, err
	}
	if selection.Cluster = cmp.Or(selection.Cluster, s.clusterID); len(selection.Workloads) == 0 {
		return selection, nil
	}
	claims, err := s.match(ctx)
	selection.Claims, selection.Workloads = nil, nil
	for _, claim := range claims {
		_, name := split(claim)
		selection.Claims = append(selection.Claims, name)
	}
	return selection, err
}

// ErrEmptySelection means that a [Selection] does not say which claims it is for.
var ErrEmptySelection = errors.New("no claims are chosen")

// Claim selects one claim.
func Claim(namespace, name string) Selection {
	return Selection{Namespaces: []string{namespace}, Claims: []string{name}}
}

// named reports whether the caller listed what they want. If so, a claim that
// cannot be worked on is an error; in a sweep it is only passed over.
func (s Selection) named() bool { return len(s.Claims)+len(s.Workloads) > 0 }

// Check says what is wrong with the selection, if anything.
func (s Selection) Check() error {
	selector, err := labels.Parse(s.Selector)
	switch {
	case err != nil:
		return fmt.Errorf("the selector %q: %w", s.Selector, err)
	case s.named() && (len(s.Namespaces) != 1 || s.AllNamespaces):
		return errors.New("claims and workloads are named within one namespace")
	case s.named() && (s.All || s.Selector != ""), s.All && s.Selector != "":
		return errors.New("choose claims in one way: by name, by a label selector, or all")
	case !s.named() && !s.All && selector.Empty():
		return fmt.Errorf("%w: give names, a label selector, or all", ErrEmptySelection)
	case s.Cluster != "" && s.Cluster != AnyCluster && len(s.Cluster) < shortID:
		return fmt.Errorf("a cluster is named by the first 8 characters of its ID, or by %q; got %q", AnyCluster, s.Cluster)
	case s.AllNamespaces && len(s.Namespaces) > 0:
		return errors.New("give either some namespaces or all")
	case !s.AllNamespaces && len(s.Namespaces) == 0:
		return fmt.Errorf("%w: give some namespaces, or all", ErrEmptySelection)
	}
	names := slices.Concat(s.Namespaces, s.ExcludeNamespaces, s.Claims)
	for _, claim := range s.ExcludeClaims {
		names = append(names, strings.SplitN(claim, "/", 2)...)
	}
	var problems []error
	for _, name := range names {
		problems = append(problems, checkObjectName(name))
	}
	return errors.Join(problems...)
}

func checkObjectName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q cannot be the name of a claim or namespace, which has only lower-case letters, digits, '-' and '.'", name)
	}
	return nil
}

// scope is the namespace to send requests to, so that a user with rights in one
// namespace is not asked for more.
func (s Selection) scope() string {
	if len(s.Namespaces) == 1 {
		return s.Namespaces[0]
	}
	return ""
}

func (s Selection) includes(namespace string) bool {
	return s.AllNamespaces || slices.Contains(s.Namespaces, namespace)
}

func (s Selection) allows(namespace, claim string) bool {
	return s.includes(namespace) && !slices.Contains(s.ExcludeNamespaces, namespace) &&
		!slices.Contains(s.ExcludeClaims, claim) && !slices.Contains(s.ExcludeClaims, key(namespace, claim))
}

// selected returns the chosen claims as sorted keys, and refuses a selection in
// which a name matches nothing. A named claim may be left only as a journal.
func (s *survey) selected(ctx context.Context) ([]string, error) {
	claims, err := s.match(ctx)
	if err != nil {
		return nil, err
	}
	included, excluded := s.unmatched(ctx, nil)
	return claims, errors.Join(append(included, excluded...)...)
}

// sweep is selected for taking snapshots. In a choice by namespace or label it
// returns the names that match nothing apart, so that the rest can be taken.
// Where pods are stopped, a mistyped exclusion still stops the whole.
func (s *survey) sweep(ctx context.Context, stopsPods bool) (claims []string, unmatched []error, err error) {
	if claims, err = s.match(ctx); err != nil {
		return nil, nil, err
	}
	included, excluded := s.unmatched(ctx, nil)
	unmatched = slices.Concat(included, excluded)
	if s.selection.named() || len(claims) == 0 || stopsPods && len(excluded) > 0 {
		return claims, nil, errors.Join(unmatched...)
	}
	return claims, unmatched, nil
}

// match returns the chosen claims as sorted keys. One that was named may not exist.
func (s *survey) match(ctx context.Context) ([]string, error) {
	selector, err := labels.Parse(s.selection.Selector)
	if err != nil {
		return nil, err
	}
	var keys, existing []string
	for k, claim := range s.claims {
		existing = append(existing, claim.Name)
		if !s.selection.named() && selector.Matches(labels.Set(claim.Labels)) && s.volumeOf(claim) != nil && !s.otherDriver(k) && claim.Labels[LabelBrowse] == "" {
			keys = append(keys, k)
		}
	}
	namespace := s.selection.scope()
	for _, b := range s.backups {
		// A StatefulSet's claims may all have been deleted.
		if b.Namespace == namespace {
			existing = append(existing, b.Claim)
		}
	}
	for _, name := range s.selection.Claims {
		keys = append(keys, key(namespace, name))
	}
	for _, workload := range s.selection.Workloads {
		names, err := s.client.workloads(namespace).Claims(ctx, workload, existing)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if s.otherDriver(key(namespace, name)) {
				s.warn("%s of %s is left out: it is not a volume of the Proxmox CSI driver", name, workload)
			} else {
				keys = append(keys, key(namespace, name))
			}
		}
	}
	keys = slices.DeleteFunc(keys, func(k string) bool { return !s.selection.allows(split(k)) })
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// unmatched has an error for each name in the selection that matches nothing.
// snapshotted are the claims that have snapshots, if those count too.
func (s *survey) unmatched(ctx context.Context, snapshotted []string) (included, excluded []error) {
	var namespaces, claims []string
	for _, pv := range s.volumes {
		if ref := pv.Spec.ClaimRef; ref != nil {
			namespaces = append(namespaces, ref.Namespace)
		}
	}
	for _, claim := range slices.Concat(snapshotted, slices.Collect(maps.Keys(s.claims)), slices.Collect(maps.Keys(s.journals)), slices.Collect(maps.Keys(s.badJournals))) {
		namespace, name := split(claim)
		if namespaces = append(namespaces, namespace); s.selection.includes(namespace) {
			claims = append(claims, name, claim)
		}
	}
	slices.Sort(namespaces)
	slices.Sort(claims)

	for _, name := range s.selection.Namespaces {
		included = append(included, s.checkNamespace(ctx, "namespace", name, namespaces))
	}
	for _, name := range s.selection.Claims {
		if slices.Contains(claims, name) {
			continue
		}
		err := notFound("claim "+key(s.selection.scope(), name), name, claims)
		if snapshotted == nil && words.Suggest(name, claims) == "" {
			err = fmt.Errorf("%w; if it was deleted, its snapshots can be restored to a new claim: %s", err, s.client.commands.Plugin("snapshot list", "-n", s.selection.scope()))
		}
		included = append(included, err)
	}
	for _, name := range s.selection.ExcludeNamespaces {
		excluded = append(excluded, s.checkNamespace(ctx, "the excluded namespace", name, namespaces))
	}
	for _, name := range s.selection.ExcludeClaims {
		if !slices.Contains(claims, name) {
			excluded = append(excluded, notFound("the excluded claim "+name, name, claims))
		}
	}
	isNil := func(err error) bool { return err == nil }
	return slices.DeleteFunc(included, isNil), slices.DeleteFunc(excluded, isNil)
}

// checkNamespace lets a namespace pass that has no claims, as long as it exists.
func (s *survey) checkNamespace(ctx context.Context, what, name string, withClaims []string) error {
	if slices.Contains(withClaims, name) {
		return nil
	}
	_, err := s.client.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch near := words.Suggest(name, withClaims); {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return notFound(what+" "+name, name, withClaims)
	case !apierrors.IsForbidden(err):
		return fmt.Errorf("reading namespace %s: %w", name, err)
	case near != "":
		return fmt.Errorf("a claim in %s %s: %w; did you mean %s? If not, grant the right to get namespaces", what, name, ErrNotFound, near)
	}
	s.warn("%s %s has no claims, and without the right to get namespaces it is not known whether it exists", what, name)
	return nil
}

func notFound(what, name string, known []string) error {
	if near := words.Suggest(name, known); near != "" {
		return fmt.Errorf("%s: %w; did you mean %s?", what, ErrNotFound, near)
	}
	return fmt.Errorf("%s: %w", what, ErrNotFound)
}

func key(namespace, name string) string { return namespace + "/" + name }

func split(key string) (namespace, name string) {
	namespace, name, _ = strings.Cut(key, "/")
	return namespace, name
}
