package location_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot/backup/location"
)

func ExampleParse() {
	where, err := location.Parse("s3://backups/lab?endpoint=https://s3.example.com")
	fmt.Println(where.Kind, where.Bucket, where.Path, where.Endpoint, err)
	// Output: s3 backups lab https://s3.example.com <nil>
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"/srv/my backups":                      "directory||/srv/my backups",
		"backups/a:b":                          "directory||backups/a:b",
		`D:\backups`:                           `directory||D:\backups`,
		"sftp://nas.example.com/srv/lab/":      "sftp|nas.example.com|/srv/lab",
		"sftp://ops@[2001:db8::1]:2222/~/lab":  "sftp|ops@[2001:db8::1]:2222|lab",
		"s3://backups":                         "s3|backups|",
		"S3://backups/a/b/?region=eu-central1": "s3|backups|a/b",
	} {
		l, err := location.Parse(text)
		if got := fmt.Sprintf("%s|%s|%s", l.Kind, l.Host+l.Bucket, l.Path); err != nil || got != want || l.String() != text {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestAnAddressThatIsWrongIsNeverADirectoryAndShowsNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "a directory",
		"/srv/backups\n":                        "line break",
		"ops@nas.example.com:/srv/lab":          "not understood",
		"sftp:nas.example.com:/srv/lab":         "not understood",
		"sftp://nas.example.com":                "a directory of its own",
		"sftp://ops:hunter2@nas.example.com/a":  "no password",
		"s3://hunter2@backups":                  "no password",
		"s3://s3.example.com:9000/backups":      "begins with the bucket",
		"s3://backups?secret=hunter2":           `["secret"]`,
		"s3://backups?endpoint=ftp://a.example": "a server and no more",
		"https://s3.example.com/backups":        "cannot be reached by https",
	} {
		_, err := location.Parse(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
