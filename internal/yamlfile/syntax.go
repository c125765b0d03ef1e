package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	parserPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t\s*\S`)
	slashComment = regexp.MustCompile(`^\s*/[/*]`)
)

const slashCommentHint = "a comment begins with #"

// syntaxHints name the usual causes of a syntax error by the look of its line.
var syntaxHints = []struct {
	line *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`^(<{7}|={7}|>{7})`), "the file holds an unresolved merge conflict"},
	{regexp.MustCompile("^\\s*```"), "remove the Markdown fence"},
	{slashComment, slashCommentHint},
	{regexp.MustCompile(`[:,\[-]\s*\{\w+\}[^\s,\]}]`), "put text that begins with { in quotes"},
	{regexp.MustCompile(`[\[{].*\w[-_.]?\{\w+\}`), "within [ ] or { }, put text that holds a placeholder in quotes"},
	{regexp.MustCompile("(: |- |, |\\[)\\s*[@`%*]"), "put text that begins with @, `, % or * in quotes"},
	{regexp.MustCompile(`"[A-Za-z]:\\`), "put a Windows path in single quotes"},
	{regexp.MustCompile(`[“”‘’]`), "use straight quotes"},
	{regexp.MustCompile(`^\s*[\w.-]+:[^\s/]`), "put a space after the colon"},
	{regexp.MustCompile(`^\s*(- )?[\w.-]+: [^"'\[{#]*: `), "put text that holds a colon in quotes"},
}

// explainSyntax turns the parser's complaint into its place and likely cause.
func explainSyntax(name string, text []byte, err error) []Problem {
	prefix := parserPrefix.FindStringSubmatch(err.Error())
	if prefix == nil {
		return []Problem{{File: name, Message: err.Error()}}
	}
	message := strings.TrimPrefix(err.Error(), prefix[0])
	number, _ := strconv.Atoi(prefix[1])
	if strings.Contains(message, "exceeded max depth") {
		return []Problem{{File: name, Line: max(number, 1), Message: tooDeep}}
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	number = failingLine(lines, number, err)

	if tabIndent.Match(lines[number-1]) {
		var tabs []Problem
		for i := number - 1; i < len(lines) && len(tabs) < maxProblems; i++ {
			if tabIndent.Match(lines[i]) {
				tabs = append(tabs, Problem{File: name, Line: i + 1, Message: "the line is indented with a tab; YAML needs spaces"})
			}
		}
		return tabs
	}
	hint := "check the indentation, quotes and brackets here and just above"
	for _, h := range syntaxHints {
		if h.line.Match(lines[number-1]) {
			hint = h.hint
			break
		}
	}
	// The parser takes such a comment for text, and fails only on the next line.
	if number > 1 && slashComment.Match(lines[number-2]) {
		number, hint = number-1, slashCommentHint
	}
	return []Problem{{File: name, Line: number, Message: fmt.Sprintf("not valid YAML (%s); %s", message, hint)}}
}

// maxBisectBytes keeps the repeated parsing in failingLine quick.
const maxBisectBytes = 128 << 10

// failingLine finds the line at which parsing fails. The parser names the line
// before the start of the enclosing block, which can be far above, so this
// looks for the shortest beginning of the file that fails in the same way.
func failingLine(lines [][]byte, reported int, failure error) int {
	first := min(max(reported, 1), len(lines))
	if len(bytes.Join(lines, nil)) > maxBisectBytes {
		return first
	}
	return first + sort.Search(len(lines)-first, func(i int) bool {
		parser := yaml.NewDecoder(bytes.NewReader(bytes.Join(lines[:first+i], nil)))
		for {
			if err := parser.Decode(new(yaml.Node)); err != nil {
				return !errors.Is(err, io.EOF) && err.Error() == failure.Error()
			}
		}
	})
}
