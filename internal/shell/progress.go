package shell

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
)

// Progress returns a printer for events: a board with a live line for each
// subject on a terminal, and plain lines elsewhere. Call stop before printing
// anything else.
func (s *Shell) Progress() (onEvent progress.Func, stop func()) {
	// Traced requests would tear through a board.
	if !s.redraws(s.Err) || s.Verbose {
		l := &lines{sh: s, logged: map[string]time.Time{}}
		return func(e progress.Event) { l.record(e, time.Now()) }, func() {}
	}
	b := &board{sh: s}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(frameTime)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				b.draw(now, false)
			case <-done:
				b.draw(time.Now(), true)
				return
			}
		}
	})
	return func(e progress.Event) { b.record(e, time.Now()) }, sync.OnceFunc(func() {
		close(done)
		drawing.Wait()
	})
}

const (
	frameTime = 100 * time.Millisecond
	// transferLogTime is how often a log hears of one transfer.
	transferLogTime = 30 * time.Second
	barWidth        = 20
)

// lines prints a line for each event, but few for a transfer.
type lines struct {
	sh     *Shell
	logged map[string]time.Time // by subject
}

func (l *lines) record(e progress.Event, now time.Time) {
	if e.TotalBytes == 0 {
		l.sh.log(e.String())
	} else if now.Sub(l.logged[e.Subject]) >= transferLogTime {
		l.logged[e.Subject] = now
		l.sh.log(e.String() + ", " + amount(e))
	}
}

func amount(e progress.Event) string { return words.Size(e.Bytes) + " of " + words.Size(e.TotalBytes) }

// bar shows how far a transfer has come, and how fast.
func bar(e progress.Event, took time.Duration) string {
	full := int(barWidth * min(e.Bytes, e.TotalBytes) / e.TotalBytes)
	rate := float64(e.Bytes) / max(took, frameTime).Seconds()
	return fmt.Sprintf("%s%s %s, %s/s", strings.Repeat("█", full), strings.Repeat("░", barWidth-full), amount(e), words.Size(int64(rate)))
}

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// board redraws the last lines of a terminal.
type board struct {
	sh *Shell

	mu       sync.Mutex
	rows     []row
	warnings []progress.Event // not yet printed above the rows
	drawn    int              // lines to move up before the next frame
}

type row struct {
	progress.Event
	started, changed time.Time
}

func (b *board) record(e progress.Event, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e.State == progress.Warning {
		b.warnings = append(b.warnings, e)
		return
	}
	i := slices.IndexFunc(b.rows, func(r row) bool { return r.Subject == e.Subject })
	if i < 0 {
		b.rows = append(b.rows, row{e, now, now})
		return
	}
	b.rows[i].Event, b.rows[i].changed = e, now
}

func (b *board) draw(now time.Time, last bool) {
	width, height := size(b.sh.Err)
	if last {
		// Nothing is drawn over the last frame, so it may scroll.
		height = 0
	}
	fmt.Fprint(b.sh.Err, b.frame(now, width, height))
}

// frame returns the text that replaces the previous frame. It stays within
// height, if that is positive: the cursor cannot go back to what scrolled off.
func (b *board) frame(now time.Time, width, height int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var out strings.Builder
	if b.drawn > 0 {
		fmt.Fprintf(&out, "\x1b[%dF\x1b[J", b.drawn)
	}
	for _, w := range b.warnings {
		fmt.Fprintf(&out, "%s %s: %s\n", b.sh.Paint(b.sh.Err, Yellow, "warning:"), w.Subject, w.Message)
	}
	b.warnings = nil

	rows := b.rows
	if room := max(height-2, 1); height > 0 && len(rows) > room {
		rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.State == progress.Done })
		rows = rows[:min(len(rows), room)]
	}
	subjectWidth := 0
	for _, r := range rows {
		subjectWidth = max(subjectWidth, len(r.Subject))
	}
	for _, r := range rows {
		out.WriteString(b.line(r, now, subjectWidth, width))
	}
	b.drawn = len(rows)
	if hidden := len(b.rows) - len(rows); hidden > 0 {
		fmt.Fprintf(&out, "  and %d more\n", hidden)
		b.drawn++
	}
	return out.String()
}

func (b *board) line(r row, now time.Time, subjectWidth, width int) string {
	mark, style, until := "✓", Green, r.changed
	switch r.State {
	case progress.Working:
		mark, style, until = string(spinner[now.UnixNano()/int64(frameTime)%int64(len(spinner))]), Cyan, now
	case progress.Failed:
		mark, style = "✗", Red
	}
	message, _, _ := strings.Cut(r.Message, "\n")
	if r.TotalBytes > 0 {
		message = bar(r.Event, until.Sub(r.started)) + "  " + message
	}
	text := []rune(fmt.Sprintf("%-*s %6s  %s", subjectWidth, r.Subject, until.Sub(r.started).Round(time.Second), message))
	if room := max(width-3, 1); len(text) > room {
		text = append(text[:room-1], '…')
	}
	return b.sh.Paint(b.sh.Err, style, mark) + " " + string(text) + "\n"
}
