package shell

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
)

// Output is the -o flag.
type Output struct {
	format  string
	formats []string
}

// AddOutputFlag adds -o, which takes json, yaml and the extra formats. An
// unknown format is refused when flags are parsed, before any work is done.
func AddOutputFlag(cmd *cobra.Command, extra ...string) *Output {
	o := &Output{formats: append([]string{"json", "yaml"}, extra...)}
	cmd.Flags().VarP(o, "output", "o", "print the result as "+strings.Join(o.formats, "|"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(o.formats, cobra.ShellCompDirectiveNoFileComp)))
	return o
}

// Set implements pflag.Value.
func (o *Output) Set(format string) error {
	if !slices.Contains(o.formats, format) {
		return fmt.Errorf("use one of %s", strings.Join(o.formats, ", "))
	}
	o.format = format
	return nil
}

// String implements pflag.Value.
func (o *Output) String() string { return o.format }

// Type implements pflag.Value.
func (*Output) Type() string { return "FORMAT" }

// Is reports whether the user chose the format.
func (o *Output) Is(format string) bool { return o.format == format }

// Structured reports whether the result is for a program to read.
func (o *Output) Structured() bool { return o.Is("json") || o.Is("yaml") }

// Print writes value as JSON or YAML, or calls human for any other format.
func (o *Output) Print(w io.Writer, value any, human func(io.Writer) error) error {
	switch o.format {
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	case "yaml":
		text, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		_, err = w.Write(text)
		return err
	default:
		return human(w)
	}
}

// TableWriter aligns rows as kubectl does.
type TableWriter struct{ w *tabwriter.Writer }

// Table starts a table with the given header.
func Table(w io.Writer, header ...string) *TableWriter {
	t := &TableWriter{tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)}
	t.Row(header...)
	return t
}

// Row adds a row. An empty cell shows as a dash, so that awk can count columns.
func (t *TableWriter) Row(cells ...string) {
	cells = slices.Clone(cells)
	for i, cell := range cells {
		if cell == "" {
			cells[i] = "-"
		}
	}
	fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

// Flush writes the table.
func (t *TableWriter) Flush() error { return t.w.Flush() }

// Age says how long ago t was, as kubectl does.
func Age(t time.Time) string { return duration.HumanDuration(max(time.Since(t), 0)) }
