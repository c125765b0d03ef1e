package charts

import (
	"encoding/json"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/testenv"
)

// A chart of ours that read a key which the real one ignores would hide the
// very mistake that the sandbox is there to show.
func TestEveryValueThatAChartReadsIsReadByTheRealOne(t *testing.T) {
	data, err := os.ReadFile(testenv.Data(t, "chart-keys.json"))
	if err != nil {
		t.Fatal(err)
	}
	var upstream map[string]struct{ Keys, SubtreeKeys []string }
	if err := json.Unmarshal(data, &upstream); err != nil {
		t.Fatal(err)
	}
	templates, err := fs.Glob(files, "files/*/templates/*")
	if err != nil || len(templates) == 0 {
		t.Fatalf("no templates: %v", err)
	}
	for _, name := range templates {
		chart := upstream[strings.Split(name, "/")[1]]
		text, err := files.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`\.Values\.([\w.]+)`).FindAllStringSubmatch(string(text), -1) {
			key := match[1]
			read := slices.ContainsFunc(chart.Keys, func(k string) bool { return k == key || strings.HasPrefix(k, key+".") })
			passedOn := slices.ContainsFunc(chart.SubtreeKeys, func(k string) bool { return strings.HasPrefix(key, k+".") })
			if !read && !passedOn {
				t.Errorf("%s reads %s", name, key)
			}
		}
	}
}
