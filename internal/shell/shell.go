// Package shell holds what every command needs of the process around it:
// streams, environment, questions, progress and exit codes.
package shell

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Shell is a command's surroundings. Results go to Out and all else to Err.
type Shell struct {
	In        io.Reader
	Out, Err  io.Writer
	LookupEnv func(string) (string, bool)
	// Verbose is the -v flag.
	Verbose bool

	// stdinUsed is set once a file was read from In, which then cannot answer.
	stdinUsed bool
	// lines keeps lines that goroutines write to Err apart.
	lines sync.Mutex
}

// New returns a Shell over the given streams and environment.
func New(in io.Reader, out, errOut io.Writer, lookupEnv func(string) (string, bool)) *Shell {
	return &Shell{In: in, Out: out, Err: errOut, LookupEnv: lookupEnv}
}

// Getenv returns a variable's value, which is empty if it is unset.
func (s *Shell) Getenv(name string) string {
	value, _ := s.LookupEnv(name)
	return value
}

// ChartCache returns where downloaded charts are kept, or "" if there is no such place.
func (s *Shell) ChartCache() string {
	if dir := s.Getenv("KUBEPVE_CACHE"); dir != "" {
		return filepath.Join(dir, "charts")
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "kubepve", "charts")
}

// Warn writes a warning to Err.
func (s *Shell) Warn(format string, args ...any) {
	s.log(s.Paint(s.Err, Yellow, "warning: ") + fmt.Sprintf(format, args...))
}

// Trace writes a line to Err if -v was given.
func (s *Shell) Trace(format string, args ...any) {
	if s.Verbose {
		s.log(s.Paint(s.Err, Faint, fmt.Sprintf(format, args...)))
	}
}

func (s *Shell) log(line string) {
	s.lines.Lock()
	defer s.lines.Unlock()
	fmt.Fprintln(s.Err, line)
}

// AddFileFlag adds the required -f flag.
func AddFileFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "filename", "f", "", "the `FILE` to read, or - for standard input")
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cobra.CheckErr(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}

// Open opens the file that -f named, and returns its name for messages.
func (s *Shell) Open(path string) (r io.ReadCloser, name string, err error) {
	if path == "-" {
		s.stdinUsed = true
		return io.NopCloser(s.In), "<stdin>", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, "", err
	}
	return file, path, nil
}

// Width returns the columns of the terminal on Out, or 80 without one.
func (s *Shell) Width() int {
	width, _ := size(s.Out)
	return width
}

// Style is an ANSI text attribute.
type Style string

// The styles that commands use.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Color reports whether text written to w may be coloured.
func (s *Shell) Color(w io.Writer) bool {
	return s.redraws(w) && s.Getenv("NO_COLOR") == ""
}

// Paint returns text in the style, or unchanged if w takes no colour.
func (s *Shell) Paint(w io.Writer, style Style, text string) string {
	if !s.Color(w) {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

func (s *Shell) redraws(w io.Writer) bool {
	return IsTerminal(w) && s.Getenv("TERM") != "dumb"
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func size(w io.Writer) (width, height int) {
	if file, ok := w.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width, height
		}
	}
	return 80, 24
}
