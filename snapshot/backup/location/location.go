// Package location reads the address of a backup repository.
//
// Use it to check an address without linking Kopia, as a schedule's manifest does.
package location

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Kind is how a repository is reached.
type Kind string

// The kinds of repository.
const (
	Directory Kind = "directory"
	SFTP      Kind = "sftp"
	S3        Kind = "s3"
)

// Location is where a repository is. It holds no secret.
type Location struct {
	Kind Kind
	// Path is the directory, or on S3 the prefix. On SFTP, one that is not
	// absolute is under the user's home.
	Path string
	// Host is [user@]host[:port], for SFTP.
	Host string
	// The rest is for S3. Endpoint is a URL, and may be empty, as may Region.
	Bucket, Endpoint, Region string

	text string
}

// String returns the address as it was given.
func (l Location) String() string { return l.text }

const forms = "a directory, sftp://[USER@]HOST[:PORT]/PATH or s3://BUCKET[/PREFIX][?endpoint=URL&region=REGION]"

// Parse reads a directory, sftp://[USER@]HOST[:PORT]/PATH, or
// s3://BUCKET[/PREFIX][?endpoint=URL&region=REGION]. On SFTP, /~/ begins a path
// in the user's home. No error repeats the address, which may hold a password by mistake.
func Parse(text string) (Location, error) {
	l := Location{Kind: Directory, Path: text, text: text}
	first, _, _ := strings.Cut(text, "/")
	switch {
	case strings.TrimSpace(text) != text || strings.ContainsFunc(text, unicode.IsControl):
		return Location{}, errors.New("the repository's address has a line break, or a space at one end")
	case text == "":
		return Location{}, errors.New("a repository is " + forms)
	case strings.Index(first, ":") < 2: // One letter is a drive.
		return l, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Fragment != "" {
		return Location{}, errors.New("the repository's address is not understood; it is " + forms)
	}
	if _, has := u.User.Password(); has || u.Scheme == string(S3) && u.User != nil {
		return Location{}, errors.New("a repository's address takes no password or key: SFTP uses your SSH keys, and the keys of S3 are given apart")
	}
	switch l.Kind = Kind(u.Scheme); l.Kind {
	case SFTP:
		err = l.readSFTP(u)
	case S3:
		err = l.readS3(u)
	default:
		err = fmt.Errorf("a repository cannot be reached by %s; it is %s", u.Scheme, forms)
	}
	if err != nil {
		return Location{}, err
	}
	return l, nil
}

func (l *Location) readSFTP(u *url.URL) error {
	l.Host, l.Path = strings.TrimPrefix(u.User.Username()+"@"+u.Host, "@"), strings.TrimRight(strings.TrimPrefix(u.Path, "/~/"), "/")
	if l.Path == "" || l.Path == "/~" || u.RawQuery != "" {
		return errors.New("an SFTP repository needs a directory of its own and no more, as in sftp://backup@nas.example.com/srv/kubepve")
	}
	return nil
}

func (l *Location) readS3(u *url.URL) error {
	query, err := url.ParseQuery(u.RawQuery)
	l.Bucket, l.Path, l.Endpoint, l.Region = u.Host, strings.Trim(u.Path, "/"), query.Get("endpoint"), query.Get("region")
	query.Del("endpoint")
	query.Del("region")
	switch {
	case err != nil || len(query) > 0:
		return fmt.Errorf("an S3 repository takes only endpoint and region, joined by &, and this has %q", slices.Sorted(maps.Keys(query)))
	case u.Port() != "":
		return errors.New("an S3 address begins with the bucket, and names its server apart, as in s3://BUCKET?endpoint=https://s3.example.com:9000")
	case l.Endpoint != "":
		_, _, err = Endpoint(l.Endpoint)
	}
	return err
}

// Endpoint reads the URL of an S3 server. Without a scheme, it is HTTPS.
func Endpoint(text string) (host string, secure bool, err error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "https" && u.Scheme != "http" {
		return "", false, errors.New("an S3 endpoint is a server and no more, as in https://s3.example.com:9000")
	}
	return u.Host, u.Scheme == "https", nil
}
