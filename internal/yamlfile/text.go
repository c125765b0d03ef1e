package yamlfile

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile is [os.ReadFile], but stops as [ReadAll] does.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file)
}

// ReadAll stops one byte past [MaxBytes], which is enough for [Text] and [Read]
// to refuse the file.
func ReadAll(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, MaxBytes+1)) }

// SOPSValue begins each value that SOPS has encrypted.
const SOPSValue = "ENC[AES256_GCM,data:"

// Text is [Normalize] for a file that must not be encrypted with SOPS.
func Text(name string, data []byte) ([]byte, error) {
	text, err := Normalize(name, data)
	if before, _, encrypted := bytes.Cut(text, []byte(SOPSValue)); encrypted {
		return nil, problemAt(name, bytes.Count(before, []byte("\n"))+1, `the file is encrypted with SOPS; decrypt it with "sops -d", to a place that git ignores`)
	}
	return text, err
}

// Normalize returns a file's content as UTF-8 with Unix line ends and no byte
// order mark. It refuses one that is too large or is not text.
func Normalize(name string, data []byte) ([]byte, error) {
	if len(data) > MaxBytes {
		return nil, problemAt(name, 0, "the file is larger than the limit of %s", FormatSize(MaxBytes))
	}
	data, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, problemAt(name, 0, "%v", err)
	}
	lines := strings.Split(lineEnds.Replace(string(data)), "\n")
	for i, line := range lines {
		// Joining files leaves a mark at the start of each.
		lines[i] = strings.TrimLeft(line, "\uFEFF")
		switch at := strings.IndexFunc(line, isControl); {
		case !utf8.ValidString(line):
			return nil, problemAt(name, i+1, "the line is not UTF-8; save the file as UTF-8")
		case at >= 0:
			return nil, problemAt(name, i+1, "the line holds the control character %U; if this is a text file, save it as UTF-8", []rune(line[at:])[0])
		case i == len(lines)-1 && strings.HasSuffix(line, "\uFFFD"):
			return nil, problemAt(name, i+1, "the file is cut short in the middle of a character")
		}
	}
	return []byte(strings.Join(lines, "\n")), nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// yamlText turns a file into text that the YAML parser reads as its author saw it.
func yamlText(name string, data []byte) ([]byte, error) {
	text, err := Text(name, data)
	if err != nil {
		return nil, err
	}
	if json.Valid(text) {
		return jsonAsYAML(text), nil
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !bytes.ContainsFunc(line, isOddSpace) {
			continue
		}
		// Text pasted from a web page often has no-break spaces, which YAML takes for letters.
		if r, _ := utf8.DecodeRune(line[len(lineStart.Find(line)):]); isOddSpace(r) {
			return nil, problemAt(name, number, "the line has the invisible character %U in place of a space; retype it", r)
		}
	}
	// The parser accepts only the directive for 1.1, which changes nothing in how it reads.
	if bytes.Contains(text, []byte("%YAML")) {
		text = versionDirective.ReplaceAll(text, []byte("${1}1.1$2"))
	}
	return text, nil
}

// versionDirective matches %YAML 1.2, up to the start of its document.
var versionDirective = regexp.MustCompile(`(?m)^(%YAML[ \t]+)1\.2((?:[ \t].*)?\n(?:%.*\n|[ \t]*(?:#.*)?\n)*---)`)

// lineStart matches a line up to the last place where YAML needs a space.
var lineStart = regexp.MustCompile(`^[ -]*([\w./-]+: *)?`)

func isOddSpace(r rune) bool { return r > unicode.MaxASCII && (unicode.IsSpace(r) || r == '\u200B') }

func isControl(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\.`)

// jsonAsYAML rewrites the parts of JSON that the YAML parser lacks: tabs for
// indentation, surrogate pairs and escaped slashes. Lines keep their numbers.
func jsonAsYAML(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("\t"), []byte(" "))
	return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		var s string
		if (len(escape) == 2 && escape[1] != '/') || json.Unmarshal([]byte(`"`+string(escape)+`"`), &s) != nil {
			return escape
		}
		return []byte(s)
	})
}
