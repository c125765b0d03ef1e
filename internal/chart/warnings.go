package chart

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/addons"
)

// Warnings names each of a's values that no template of the chart reads. For
// one of the user's own it suggests the nearest key that is read. A generated
// one is ignored only by another version of the chart than the default.
func (c *Chart) Warnings(a addons.Addon) []string {
	keys, err := c.keys()
	if err != nil {
		return nil // rendering reports it
	}
	var warnings []string
	extra := keys.ignored("", a.Extra)
	for _, path := range extra {
		warning := fmt.Sprintf("%s %s ignores the value %s", a.Name, c.Version(), path)
		if nearest := nearestKey(path, keys.paths("")); nearest != "" {
			warning += "; the nearest that it reads is " + nearest
		}
		warnings = append(warnings, warning)
	}
	generated := slices.DeleteFunc(keys.ignored("", a.Values), func(path string) bool { return slices.Contains(extra, path) })
	if len(generated) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s %s ignores the generated values %s; another version of the chart may read them",
			a.Name, c.Version(), strings.Join(generated, ", ")))
	}
	return warnings
}

// ignored returns the topmost paths in value that nothing reads, sorted.
func (t *keyTree) ignored(path string, value any) []string {
	if t.whole {
		return nil
	}
	var paths []string
	element := t.children[anyKey]
	switch value := value.(type) {
	case map[string]any:
		for key, below := range value {
			switch child := t.children[key]; {
			case element != nil: // the keys are the user's to choose
			case child == nil:
				paths = append(paths, join(path, key))
			default:
				paths = append(paths, child.ignored(join(path, key), below)...)
			}
		}
	case []any:
		for _, below := range value {
			if element != nil {
				paths = append(paths, element.ignored(path+anyKey, below)...)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// paths returns every key in the tree, sorted.
func (t *keyTree) paths(path string) []string {
	var paths []string
	for _, key := range slices.Sorted(maps.Keys(t.children)) {
		below := path + anyKey
		if key != anyKey {
			below = join(path, key)
			paths = append(paths, below)
		}
		paths = append(paths, t.children[key].paths(below)...)
	}
	return paths
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// nearestKey weighs a like last name most, because the usual mistake is the right
// name at the wrong depth.
func nearestKey(path string, known []string) string {
	last := func(path string) string { return path[strings.LastIndex(path, ".")+1:] }
	nearest, best := "", 0.0
	for _, candidate := range known {
		if strings.HasPrefix(path, candidate+".") || strings.HasPrefix(path, candidate+anyKey) {
			continue
		}
		score := similarity(path, candidate)
		if names := similarity(last(path), last(candidate)); names >= 0.5 {
			score += 1.5 * names
		}
		if score > best {
			nearest, best = candidate, score
		}
	}
	return nearest
}

// similarity is the share of letter pairs that a and b have in common.
func similarity(a, b string) float64 {
	a, b = " "+strings.ToLower(a)+" ", " "+strings.ToLower(b)+" "
	pairs := map[string]int{}
	for i := range len(a) - 1 {
		pairs[a[i:i+2]]++
	}
	shared := 0
	for i := range len(b) - 1 {
		if pairs[b[i:i+2]] > 0 {
			pairs[b[i:i+2]]--
			shared++
		}
	}
	return 2 * float64(shared) / float64(len(a)+len(b)-2)
}
