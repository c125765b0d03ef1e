package yamlfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"regexp"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// Text returns a file's content as UTF-8 with Unix line ends and no byte order
// mark. Use it for files that are passed on unparsed, such as patches and tokens.
func Text(name string, data []byte) ([]byte, error) {
	text, problem := toUTF8(data)
	if problem != nil {
		problem.File = name
		return nil, Join(*problem)
	}
	return text, nil
}

// normalise turns a file into text that the YAML parser reads as its author saw it.
func normalise(data []byte) ([]byte, *Problem) {
	text, problem := toUTF8(data)
	if problem != nil {
		return nil, problem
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
			return nil, &Problem{Line: number, Message: fmt.Sprintf("the line has the invisible character %U in place of a space; retype it", r)}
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

func toUTF8(data []byte) ([]byte, *Problem) {
	switch {
	case bytes.HasPrefix(data, []byte("\xFF\xFE\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xFE\xFF")):
		return nil, &Problem{Message: "the file is in UTF-32; save it as UTF-8"}
	case len(data) < 2:
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return fromUTF16(data, binary.LittleEndian)
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return fromUTF16(data, binary.BigEndian)
	}
	return cleanLines(data)
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, *Problem) {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	text := []byte(string(utf16.Decode(units)))
	if len(data)%2 != 0 || bytes.ContainsRune(text, utf8.RuneError) {
		return nil, &Problem{Message: "the file begins as UTF-16 but is cut short or mixes encodings; save it as UTF-8"}
	}
	return cleanLines(text)
}

func cleanLines(data []byte) ([]byte, *Problem) {
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Old Windows tools end a file with Ctrl-Z.
	data = bytes.TrimSuffix(data, []byte("\x1A"))

	text := make([]byte, 0, len(data))
	number := 0
	for line := range bytes.Lines(data) {
		number++
		// Joining files leaves a mark at the start of each.
		line = bytes.TrimLeft(line, byteOrderMark)
		if !utf8.Valid(line) {
			return nil, &Problem{Line: number, Message: "the line is not UTF-8; save the file as UTF-8"}
		}
		if i := bytes.IndexFunc(line, isControl); i >= 0 {
			r, _ := utf8.DecodeRune(line[i:])
			return nil, &Problem{Line: number, Message: fmt.Sprintf("the line holds the control character %U; is this a text file?", r)}
		}
		text = append(text, line...)
	}
	return text, nil
}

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
