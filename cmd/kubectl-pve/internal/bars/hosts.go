package bars

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement"
)

// Memory draws a row for each host, and a legend. The bars share one scale, so
// a host with half the memory has half the bar.
func Memory(w io.Writer, hosts []placement.HostUsage, s Style) error {
	const shortest = 4 // a cell for each part
	nameWidth, largest := len("HOST"), int64(1)
	for _, h := range hosts {
		nameWidth, largest = max(nameWidth, utf8.RuneCountInString(h.Name)), max(largest, h.Memory.Total)
	}
	width := max(s.width(), len("MEMORY"))
	var out strings.Builder
	// Padded by hand, because a tabwriter would count the colour codes.
	fmt.Fprintf(&out, "%-*s   %-*s   %s\n", nameWidth, "HOST", width, "MEMORY", "FREE")
	for _, h := range hosts {
		m, bar, cells := h.Memory, "", 0
		if m.Total > 0 {
			cells = max(int(float64(m.Total)/float64(largest)*float64(width)+0.5), shortest)
			bar = s.draw(cells, part{others, m.Others + m.Reserved}, part{ours, m.Existing}, part{added, m.New}, part{free, m.Free()})
		}
		fmt.Fprintf(&out, "%-*s   %s%*s   %s\n", nameWidth, h.Name, bar, width-cells, "", room(h))
	}
	fmt.Fprintf(&out, "%*s   %s others and reserve  %s ours  %s new  %s free\n",
		nameWidth, "", s.paint(others, 1), s.paint(ours, 1), s.paint(added, 1), s.paint(free, 1))
	_, err := io.WriteString(w, out.String())
	return err
}

func room(h placement.HostUsage) string {
	if h.Offline {
		return "offline"
	}
	text := words.Size(h.Memory.Free()) + " of " + words.Size(h.Memory.Total)
	if h.Memory.Free() < 0 {
		text = "over-full by " + words.Size(-h.Memory.Free())
	}
	if h.Excluded {
		text += ", excluded"
	}
	return text
}

// HostLoss tabulates what the loss of each host would cost.
func HostLoss(w io.Writer, losses []placement.HostLoss) error {
	if len(losses) == 0 {
		return nil
	}
	table := shell.Table(w, "IF LOST", "ETCD", "NO ROOM FOR")
	for _, loss := range losses {
		etcd := ""
		if loss.ControlPlanes > 0 {
			verdict := "loses"
			if loss.KeepsQuorum {
				verdict = "keeps"
			}
			etcd = fmt.Sprintf("%s quorum (%d of %d)", verdict, loss.ControlPlanesLeft, loss.ControlPlanes)
		}
		table.Row(loss.Host, etcd, strings.Join(loss.NoRoom, ", "))
	}
	return table.Flush()
}
