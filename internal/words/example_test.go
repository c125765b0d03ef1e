package words_test

import (
	"fmt"

	"github.com/kubepve/kubepve/internal/words"
)

func Example() {
	fmt.Println(words.List([]string{words.Count(0, "pool"), words.Count(1, "host"), words.Count(2, "class")}, "and"))
	fmt.Println(words.List([]string{"alone"}, "or"))
	// Output:
	// 0 pools, 1 host and 2 classes
	// alone
}
