package placement

// Passes is Check for a problem that is known to be valid. Brute force calls it
// too often to validate each time.
func Passes(p Problem, plan *Plan) bool { return len(check(p, plan)) == 0 }
