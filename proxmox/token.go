package proxmox

import (
	"errors"
	"regexp"
	"strings"
)

// Token is a Proxmox API token. However it is printed or marshalled, only its
// ID shows.
type Token struct {
	id string
	// A function, because fmt prints the unexported fields of a struct that
	// holds a Token, and with some verbs follows pointers.
	secret func() string
}

var tokenPattern = regexp.MustCompile(`^([^\s:/=]+@[A-Za-z][\w.-]+![A-Za-z][\w.-]+)=([!-~]+)$`)

// ParseToken reads a token written as user@realm!name=secret.
func ParseToken(s string) (Token, error) {
	m := tokenPattern.FindStringSubmatch(strings.TrimPrefix(strings.TrimSpace(s), "PVEAPIToken="))
	if m == nil {
		return Token{}, errors.New("the Proxmox API token must look like user@realm!name=secret; in a shell, put it in single quotes")
	}
	return Token{id: m[1], secret: func() string { return m[2] }}, nil
}

// ID returns the token's public name, user@realm!name.
func (t Token) ID() string { return t.id }

// User returns the token's owner, user@realm.
func (t Token) User() string {
	user, _ := splitTokenID(t.id)
	return user
}

// Secret returns the token's secret.
func (t Token) Secret() string {
	if t.IsZero() {
		return ""
	}
	return t.secret()
}

// IsZero reports whether t is the zero Token.
func (t Token) IsZero() bool { return t.secret == nil }

// String returns the token's ID.
func (t Token) String() string { return t.id }

// MarshalText returns the token's ID.
func (t Token) MarshalText() ([]byte, error) { return []byte(t.id), nil }

// splitTokenID returns an empty name for a user's ID. A user's name may itself
// hold "!", but a realm may not.
func splitTokenID(id string) (user, name string) {
	if i := strings.LastIndex(id, "!"); i > strings.LastIndex(id, "@") {
		return id[:i], id[i+1:]
	}
	return id, ""
}
