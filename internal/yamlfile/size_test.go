package yamlfile_test

import (
	"strings"
	"testing"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

var (
	goodSizes = map[string]int64{
		"0": 0, "0Gi": 0, "512B": 512, "1Ki": 1 << 10, "512Mi": 512 << 20, "8Gi": 8 << 30, "8GiB": 8 << 30,
		"8 GiB": 8 << 30, "8\u00a0GiB": 8 << 30, "8gi": 8 << 30, "1.5Gi": 1536 << 20, "2Ti": 2 << 40, "0.1Ki": 103, "010Mi": 10 << 20,
	}
	badSizes = map[string]string{
		"8": "no unit", "8G": "write 8Gi", "8GB": "ambiguous", "8 gb": "ambiguous", "512M": "write 512Mi", "-1Gi": "negative",
		"8192Pi": "too large", "": "such as", "Gi": "such as", "1,5Gi": "such as", "1e3Mi": "such as", "8\u212Ai": "such as",
	}
)

func TestSizesWithBinaryUnitsAreRead(t *testing.T) {
	for text, want := range goodSizes {
		if got, err := yamlfile.ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestOtherSizesAreRefusedWithTheCause(t *testing.T) {
	for text, want := range badSizes {
		if _, err := yamlfile.ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for text := range goodSizes {
		f.Add(text)
	}
	for text := range badSizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := yamlfile.ParseSize(text)
		if err != nil {
			return
		}
		if again, err := yamlfile.ParseSize(yamlfile.FormatSize(size)); size < 0 || again != size || err != nil {
			t.Errorf("%q is %d, which is written %q and read back as %d, %v", text, size, yamlfile.FormatSize(size), again, err)
		}
	})
}
