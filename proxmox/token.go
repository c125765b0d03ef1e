package proxmox

import (
	"github.com/kubepve/kubepve/internal/pvetoken"
)

// Token is a Proxmox API token. However it is printed or marshalled, only its
// ID shows.
type Token struct {
	id string
	// A function, because fmt prints the unexported fields of a struct that
	// holds a Token, and with some verbs follows pointers.
	secret func() string
}

// ParseToken reads a token written as user@realm!name=secret.
func ParseToken(s string) (Token, error) {
	id, secret, err := pvetoken.Split(s)
	if err != nil {
		return Token{}, err
	}
	return Token{id: id, secret: func() string { return secret }}, nil
}

// ID returns the token's public name, user@realm!name.
func (t Token) ID() string { return t.id }

// User returns the token's owner, user@realm.
func (t Token) User() string {
	user, _ := pvetoken.SplitID(t.id)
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
