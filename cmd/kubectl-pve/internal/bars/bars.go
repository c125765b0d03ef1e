// Package bars draws how full things are, in characters that read the same
// without colour.
package bars

import (
	"cmp"
	"math"
	"strings"

	"github.com/kubepve/kubepve/internal/shell"
)

// Style says how to draw a bar. The zero value is fine.
type Style struct {
	Width int // in cells; zero means 30
	Color bool
}

// A fill is the look of one part of a bar.
type fill struct {
	cell  string
	color shell.Style
}

var (
	others = fill{"▒", shell.Yellow}
	ours   = fill{"█", shell.Cyan}
	added  = fill{"+", shell.Green}
	free   = fill{"·", shell.Faint}
)

type part struct {
	fill
	amount int64
}

// Bar draws used out of total.
func Bar(used, total int64, s Style) string {
	return s.draw(s.width(), part{ours, used}, part{free, total - used})
}

func (s Style) width() int { return cmp.Or(max(s.Width, 0), 30) }

func (s Style) paint(f fill, cells int) string {
	text := strings.Repeat(f.cell, cells)
	if !s.Color || cells == 0 {
		return text
	}
	return "\x1b[" + string(f.color) + "m" + text + "\x1b[0m"
}

// draw divides width cells among the parts. However small, a part gets a cell
// if there are enough, so that no new VM and no last free room goes unseen.
func (s Style) draw(width int, parts ...part) string {
	total := 0.0
	for _, p := range parts {
		total += float64(max(p.amount, 0))
	}
	if total == 0 {
		return s.paint(free, width)
	}
	cells := make([]int, len(parts))
	for range width {
		next, most := 0, math.Inf(-1)
		for i, p := range parts {
			owed := float64(p.amount)/total*float64(width) - float64(cells[i])
			if cells[i] == 0 {
				owed += float64(width)
			}
			if p.amount > 0 && owed > most {
				next, most = i, owed
			}
		}
		cells[next]++
	}
	var bar strings.Builder
	for i, p := range parts {
		bar.WriteString(s.paint(p.fill, cells[i]))
	}
	return bar.String()
}
