package snapshot

import (
	"encoding/json"
	"fmt"
)

// sealed is what a plan showed when it was made.
type sealed string

func seal(plan any) sealed {
	shown, _ := json.Marshal(plan) // plans hold only plain values
	return sealed(shown)
}

// check refuses a plan that was edited, or that no Plan method made.
func (s sealed) check(plan any) error {
	if s == "" || seal(plan) != s {
		return fmt.Errorf("it is not as a Plan method returned it, and only that method's options change what is done: %w", ErrStalePlan)
	}
	return nil
}
