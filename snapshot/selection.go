package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Selection chooses claims. The zero Selection is every claim of the driver.
type Selection struct {
	// Namespaces limits the choice; none means all. Claims and Workloads need
	// exactly one.
	Namespaces        []string
	ExcludeNamespaces []string
	// Claims are names. With Workloads, both are chosen.
	Claims []string
	// Workloads are named as for kubectl, as in "statefulset/db".
	Workloads []string
	// Selector chooses claims by their labels, as for kubectl.
	Selector string
	// ExcludeClaims are names, or namespace/name.
	ExcludeClaims []string
}

// Claim selects one claim.
func Claim(namespace, name string) Selection {
	return Selection{Namespaces: []string{namespace}, Claims: []string{name}}
}

// named reports whether the caller listed what they want. If so, a claim that
// cannot be worked on is an error; in a sweep it is only passed over.
func (s Selection) named() bool { return len(s.Claims)+len(s.Workloads) > 0 }

func (s Selection) check() error {
	var problems []error
	if s.named() && len(s.Namespaces) != 1 {
		problems = append(problems, errors.New("claims and workloads are named within one namespace"))
	}
	if s.named() && s.Selector != "" {
		problems = append(problems, errors.New("give either names or a label selector"))
	}
	if _, err := labels.Parse(s.Selector); err != nil {
		problems = append(problems, fmt.Errorf("the selector %q: %w", s.Selector, err))
	}
	for _, name := range slices.Concat(s.Namespaces, s.ExcludeNamespaces, s.Claims) {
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

func (s Selection) allows(namespace, claim string) bool {
	return (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)) &&
		!slices.Contains(s.ExcludeNamespaces, namespace) &&
		!slices.Contains(s.ExcludeClaims, claim) && !slices.Contains(s.ExcludeClaims, key(namespace, claim))
}

// selected returns the chosen claims as sorted keys. One that was named may not
// exist.
func (s *survey) selected(ctx context.Context) ([]string, error) {
	selection := s.selection
	var keys []string
	if selection.named() {
		namespace := selection.scope()
		var existing []string
		for _, claim := range s.claims {
			existing = append(existing, claim.Name)
		}
		names := slices.Clone(selection.Claims)
		for _, workload := range selection.Workloads {
			claims, err := s.client.workloads(namespace).Claims(ctx, workload, existing)
			if err != nil {
				return nil, err
			}
			// A workload may well have volumes of other drivers too.
			for _, claim := range claims {
				if s.otherDriver(key(namespace, claim)) {
					s.warn("%s of %s is left out: it is not a volume of the Proxmox CSI driver", claim, workload)
					continue
				}
				names = append(names, claim)
			}
		}
		for _, name := range names {
			keys = append(keys, key(namespace, name))
		}
	} else {
		selector, err := labels.Parse(selection.Selector)
		if err != nil {
			return nil, err
		}
		keys = slices.DeleteFunc(slices.Collect(maps.Keys(s.claims)), func(k string) bool {
			claim := s.claims[k]
			return !selector.Matches(labels.Set(claim.Labels)) || s.volumeOf(claim) == nil || s.otherDriver(k)
		})
	}
	keys = slices.DeleteFunc(keys, func(k string) bool { return !selection.allows(split(k)) })
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func key(namespace, name string) string { return namespace + "/" + name }

func split(key string) (namespace, name string) {
	namespace, name, _ = strings.Cut(key, "/")
	return namespace, name
}
