package model

import "slices"

// A Score rates a state by the strategies. Lower is better, earlier figures
// count first, and no figure falls when a VM is added.
type Score [5]int64

// The figures of a score. The first three sum the squares of the VMs on each
// host, which is least when they are even.
const (
	ControlPlaneSquares = iota
	SetSquares
	SpreadSquares
	PackedHosts // hosts that hold a packed VM
	PeakPercent // the highest load among hosts that hold a balanced VM
)

// Less says whether a is the better score.
func (a Score) Less(b Score) bool { return slices.Compare(a[:], b[:]) < 0 }

// Within says whether a is no worse than b in any figure.
func (a Score) Within(b Score) bool {
	for i := range a {
		if a[i] > b[i] {
			return false
		}
	}
	return true
}

// Evenness returns the score without its last two figures, in constant time.
func (s *State) Evenness() Score { return Score{s.squares[0], s.squares[1], s.squares[2]} }

// Score rates the state.
func (s *State) Score() Score {
	score := s.Evenness()
	for h := range s.Hosts {
		if s.ByStrategy[Pack][h] > 0 {
			score[PackedHosts]++
		}
		if s.ByStrategy[Balance][h] > 0 {
			score[PeakPercent] = max(score[PeakPercent], int64(100*(1-max(s.FreeShare(h, nil), -1))))
		}
	}
	return score
}

// FreeShare returns the free share of a host's scarcest resource, after adding
// a VM of a size, which may be nil.
func (s *State) FreeShare(h int, size []int64) float64 {
	share := 1.0
	for d, free := range s.Free(h) {
		if size != nil {
			free -= size[d]
		}
		if total := s.Hosts[h].Total[d]; total > 0 {
			if part := float64(free) / float64(total); part < share {
				share = part
			}
		}
	}
	return share
}
