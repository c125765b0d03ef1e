package bound

const epsilon = 1e-9

// A column is a variable of the linear program: its gain, and the rows that one
// unit of it uses. A row may be listed more than once.
type column struct {
	gain float64
	rows []int
}

// simplex maximises gain under row limits, by the revised simplex method with
// a dense inverse. Columns can be added between pivots.
type simplex struct {
	columns []column    // the rows' slack variables come first
	basis   []int       // the column in each position
	level   []float64   // the value of that column
	inverse [][]float64 // of the basis
	price   []float64   // the dual value of each row
	step    []float64   // scratch
}

func newSimplex(limits []float64) *simplex {
	n := len(limits)
	s := &simplex{price: make([]float64, n), step: make([]float64, n)}
	for row, limit := range limits {
		unit := make([]float64, n)
		unit[row] = 1
		s.columns = append(s.columns, column{rows: []int{row}})
		s.basis = append(s.basis, row)
		s.inverse = append(s.inverse, unit)
		// Limits that differ slightly keep the pivots from going round in circles.
		s.level = append(s.level, limit+float64(1e-7*float64(1+row*61%127)/127))
	}
	return s
}

// pivot brings in the column that gains most, and says whether there was one.
// It also returns the work done.
func (s *simplex) pivot() (work int, improved bool) {
	enter, profit := -1, 100*epsilon
	for j, col := range s.columns {
		reduced := col.gain
		for _, row := range col.rows {
			reduced -= s.price[row]
		}
		work += 1 + len(col.rows)/4
		if reduced > profit {
			enter, profit = j, reduced
		}
	}
	if enter < 0 {
		return work, false
	}
	leave := -1
	for i, inverse := range s.inverse {
		s.step[i] = 0
		for _, row := range s.columns[enter].rows {
			s.step[i] += inverse[row]
		}
		if s.step[i] > 100*epsilon && (leave < 0 || s.level[i]*s.step[leave] < s.level[leave]*s.step[i]) {
			leave = i
		}
	}
	if leave < 0 {
		return work, false
	}
	pivotRow := s.inverse[leave]
	for k := range pivotRow {
		pivotRow[k] /= s.step[leave]
		s.price[k] += float64(profit * pivotRow[k])
	}
	s.level[leave] /= s.step[leave]
	s.basis[leave] = enter
	for i, factor := range s.step {
		if i == leave || factor > -epsilon*epsilon && factor < epsilon*epsilon {
			continue
		}
		inverse := s.inverse[i][:len(pivotRow)]
		for k, x := range pivotRow {
			inverse[k] -= float64(factor * x)
		}
		s.level[i] = max(s.level[i]-float64(factor*s.level[leave]), 0)
		work += len(pivotRow) / 6
	}
	return work + 2*len(pivotRow), true
}

func (s *simplex) gain() float64 {
	sum := 0.0
	for i, j := range s.basis {
		sum += float64(s.columns[j].gain * s.level[i])
	}
	return sum
}
