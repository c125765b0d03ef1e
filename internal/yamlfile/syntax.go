package yamlfile

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	// The parser gives the start of the block, and then the place of the fault. Its error types are not exported.
	parserError  = regexp.MustCompile(`^yaml: .*?(?:line (\d+)[^:]*: )?line (\d+)[^:]*: (.*)`)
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
	{regexp.MustCompile(`[\[{].*\$\{\w+\}`), "within [ ] or { }, put text that holds a ${VARIABLE} in quotes"},
	{regexp.MustCompile(`[:,\[-]\s*\{\w+\}[^\s,\]}]`), "put text that begins with { in quotes"},
	{regexp.MustCompile(`[\[{].*\w[-_.]?\{\w+\}`), "within [ ] or { }, put text that holds a placeholder in quotes"},
	{regexp.MustCompile("(: |- |, |\\[)\\s*[@`%*]"), "put text that begins with @, `, % or * in quotes"},
	{regexp.MustCompile(`"[A-Za-z]:\\`), "put a Windows path in single quotes"},
	{regexp.MustCompile(`[“”‘’]`), "use straight quotes"},
	{regexp.MustCompile(`^\s*[\w.-]+:[^\s/]`), "put a space after the colon"},
	{regexp.MustCompile(`^\s*(- )?[\w.-]+: [^"'\[{#]*: `), "put text that holds a colon in quotes"},
}

// explainSyntax turns the parser's error into its line and likely cause.
func explainSyntax(name string, text []byte, err error) error {
	parts := parserError.FindStringSubmatch(strings.ReplaceAll(err.Error(), "<unknown position>", "line 0"))
	if parts == nil {
		return problemAt(name, 0, "%v", err)
	}
	lines := bytes.Split(bytes.TrimRight(text, "\n"), []byte("\n"))
	start, _ := strconv.Atoi(parts[1])
	number, _ := strconv.Atoi(parts[2])
	if fmt.Sprintf("%T", err) == "libyaml.ParserError" {
		start, number = start+1, number+1 // this one type counts lines from 0
	}
	number, message := min(max(number, 1), len(lines)), parts[3]
	hint := "check the indentation, quotes and brackets here and just above"
	if parts[1] != "" && start < number {
		hint = fmt.Sprintf("check the indentation, quotes and brackets from line %d to here", start)
	}
	for _, h := range syntaxHints {
		if h.line.Match(lines[number-1]) {
			hint = h.hint
			break
		}
	}
	switch {
	case strings.Contains(message, "exceeded max depth"):
		return problemAt(name, number, tooDeep, MaxDepth)
	case tabIndent.Match(lines[number-1]):
		return problemAt(name, number, "the line is indented with a tab; YAML needs spaces")
	case number > 1 && slashComment.Match(lines[number-2]):
		// The parser takes such a comment for text, and fails only on the next line.
		number, hint = number-1, slashCommentHint
	}
	return problemAt(name, number, "not valid YAML (%s); %s", message, hint)
}
