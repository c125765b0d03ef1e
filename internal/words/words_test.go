package words_test

import (
	"testing"

	"github.com/kubepve/kubepve/internal/words"
)

func TestSizeRoundsAllButChosenAmounts(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1100: "1.1 KiB", 3 << 29: "1.5 GiB", 5 << 28: "1.25 GiB", 1<<30 - 1: "1 GiB", -2 << 30: "-2 GiB", 1<<63 - 1: "8 EiB",
		8191 << 20: "8191 MiB", 1500 << 30: "1500 GiB", 100<<30 + 1<<20: "100 GiB",
	} {
		if got := words.Size(bytes); got != want {
			t.Errorf("Size(%d) = %q, want %q", bytes, got, want)
		}
	}
}

func TestSuggestFindsOnlyWhatIsClose(t *testing.T) {
	known := []string{"cpu", "count", "memory", "storage", "storageClasses", "vip"}
	for word, want := range map[string]string{
		"memroy": "memory", "mem": "memory", "cpus": "cpu", "storage_classes": "storageClasses", "storageClass": "storageClasses",
		"Storage": "storage", "ip": "vip", "disk": "", "x": "", "": "",
	} {
		if got := words.Suggest(word, known); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
