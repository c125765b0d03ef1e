package script

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func FuzzAValueReachesTheShellUnchanged(f *testing.F) {
	for _, seed := range []string{"", "it's", `'\''`, "$(exit 1) `exit 1`", "a\n}\nb", `\`, "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "\x00") {
			return
		}
		sh := exec.Command("/bin/sh", "-s")
		sh.Stdin = strings.NewReader(Type{Functions: "show() { printf %s \"$value\"; }\n"}.Call("show", Vars{"value": value}))
		if got, err := sh.Output(); err != nil || string(got) != value {
			t.Errorf("%q arrived as %q, error %v", value, got, err)
		}
	})
}

func TestOnlyWholeLinesAreAnswersAndAFailureStands(t *testing.T) {
	got := Answers([]byte("noise\nok 0 a b\nfail 1 in-use held by VM 104\nok 1\nok x\nok 2 cut sho"))
	want := map[int]Answer{0: {Text: "a b"}, 1: {Reason: "in-use", Text: "held by VM 104"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func FuzzAReportIsCompleteOrRefused(f *testing.F) {
	for _, seed := range []string{
		"space 100 40 10.5 true\nvolume vm-1-a id 4096 VM 104\ncopy o 1 r /a b\nlegacy l 1 2 +0100\ninterrupted vm-1-a r\nok -1\n",
		"volume vm-1-a", "copy o x", "space", "interrupted a", "fail 0 ", "\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		for item, a := range Answers(output) {
			if a.Reason == "" && !strings.Contains(string(output), "ok ") {
				t.Errorf("item %d succeeded in %q", item, output)
			}
		}
		survey, _ := ParseSurvey(output)
		for _, v := range survey.Volumes {
			if v.Name == "" || v.Identity == "" {
				t.Errorf("%q gave the volume %+v", output, v)
			}
		}
		for _, c := range survey.Copies {
			if c.Object == "" || c.Record == "" {
				t.Errorf("%q gave the copy %+v", output, c)
			}
		}
	})
}
