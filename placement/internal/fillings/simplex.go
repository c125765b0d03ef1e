package fillings

import "math"

const (
	// tolerance is below what a level, a reduced cost or a pivot counts as zero.
	tolerance = 1e-7
	// dust is below what an entry of the inverse is dropped, to keep it sparse.
	dust = 1e-12
)

// A column is a variable: its cost, and the rows to which one unit of it adds
// sign. A row may be listed more than once.
type column struct {
	cost, sign float64
	rows       []int
}

func (c *column) times(vector []float64) (sum float64) {
	for _, row := range c.rows {
		sum += vector[row]
	}
	return float64(c.sign * sum)
}

// simplex minimises cost with each row's sum fixed, by the revised simplex method
// with an explicit inverse. Between pivots, columns can be added and sums changed.
type simplex struct {
	columns []column    // a unit column for each row comes first
	basis   []int       // the column in each position
	level   []float64   // the value of that column
	inverse [][]float64 // of the basis
	price   []float64   // the dual value of each row

	step    []float64 // the entering column in terms of the basis
	nonzero []int
}

// newSimplex starts from the unit columns, which have the given costs.
func newSimplex(sums, costs []float64) *simplex {
	n := len(sums)
	s := &simplex{step: make([]float64, n)}
	for row, sum := range sums {
		unit := make([]float64, n)
		unit[row] = 1
		s.columns = append(s.columns, column{costs[row], 1, []int{row}})
		s.basis, s.inverse = append(s.basis, row), append(s.inverse, unit)
		s.level, s.price = append(s.level, sum), append(s.price, costs[row])
	}
	return s
}

// shift adds to the sum of a row. Levels may go negative, which pivots then mend.
func (s *simplex) shift(row int, by float64) {
	for i, inverse := range s.inverse {
		s.level[i] += float64(by * inverse[row])
	}
}

// reprice must follow a change of costs.
func (s *simplex) reprice() {
	clear(s.price)
	for i, inverse := range s.inverse {
		for row, x := range inverse {
			s.price[row] += float64(s.columns[s.basis[i]].cost * x)
		}
	}
}

// pivot takes one step towards the optimum, and says whether there was one to take.
func (s *simplex) pivot() (work int, moved bool) {
	work = len(s.columns) + len(s.basis)
	leave, lowest := -1, -tolerance
	for i, level := range s.level {
		if level < lowest {
			leave, lowest = i, level
		}
	}
	var enter int
	if leave >= 0 {
		enter = s.cheapestCure(leave)
	} else {
		enter = s.mostProfitable()
	}
	if enter < 0 {
		return work, false
	}
	for i, inverse := range s.inverse {
		s.step[i] = s.columns[enter].times(inverse)
	}
	if leave < 0 {
		if leave = s.firstToEmpty(); leave < 0 {
			return work, false
		}
	}
	return work + s.exchange(enter, leave), true
}

func (s *simplex) mostProfitable() int {
	enter, lowest := -1, -tolerance
	for j := range s.columns {
		if reduced := s.columns[j].cost - s.columns[j].times(s.price); reduced < lowest {
			enter, lowest = j, reduced
		}
	}
	return enter
}

// cheapestCure is the ratio test of the dual method. In this test and the next,
// a small term favours large pivots among equals, which are safer.
func (s *simplex) cheapestCure(leave int) int {
	enter, lowest := -1, math.Inf(1)
	for j := range s.columns {
		col := &s.columns[j]
		if rate := -col.times(s.inverse[leave]); rate > 10*tolerance {
			if ratio := (max(col.cost-col.times(s.price), 0) + dust*1000) / rate; ratio < lowest {
				enter, lowest = j, ratio
			}
		}
	}
	return enter
}

func (s *simplex) firstToEmpty() int {
	leave, lowest := -1, math.Inf(1)
	for i, rate := range s.step {
		if rate > 10*tolerance {
			if ratio := (max(s.level[i], 0) + dust*1000) / rate; ratio < lowest {
				leave, lowest = i, ratio
			}
		}
	}
	return leave
}

func (s *simplex) exchange(enter, leave int) (work int) {
	reduced := s.columns[enter].cost - s.columns[enter].times(s.price)
	pivotRow := s.inverse[leave]
	s.nonzero = s.nonzero[:0]
	for k, x := range pivotRow {
		if pivotRow[k] = 0; math.Abs(x) > dust {
			pivotRow[k] = x / s.step[leave]
			s.price[k] += float64(reduced * pivotRow[k])
			s.nonzero = append(s.nonzero, k)
		}
	}
	s.level[leave] /= s.step[leave]
	s.basis[leave] = enter
	for i, factor := range s.step {
		if i == leave || math.Abs(factor) <= dust {
			continue
		}
		if inverse := s.inverse[i]; 2*len(s.nonzero) > len(inverse) {
			subtract(inverse, factor, pivotRow)
			work += len(inverse)
		} else {
			for _, k := range s.nonzero {
				inverse[k] -= float64(factor * pivotRow[k])
			}
			work += 2 * len(s.nonzero)
		}
		s.level[i] -= float64(factor * s.level[leave])
	}
	return work / 14
}

// subtract takes a multiple of one row from another. Most of the time goes here,
// hence the four at a time.
func subtract(from []float64, factor float64, row []float64) {
	for ; len(from) >= 4 && len(row) >= 4; from, row = from[4:], row[4:] {
		from[0] -= float64(factor * row[0])
		from[1] -= float64(factor * row[1])
		from[2] -= float64(factor * row[2])
		from[3] -= float64(factor * row[3])
	}
	for k, x := range row {
		from[k] -= float64(factor * x)
	}
}
