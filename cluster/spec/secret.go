package spec

import (
	"errors"
	"fmt"
	"strings"
)

// SecretSource says where a secret is, so that a file never has to hold one.
type SecretSource struct {
	// The environment variable that holds the secret.
	Env string `json:"env,omitempty"`
	// The file that holds the secret.
	File string `json:"file,omitempty"`

	// A function, because neither fmt nor a marshaller can see into one.
	literal func() string
}

// Literal returns the source of a secret that a program already has. The
// secret is neither printed nor marshalled with the spec.
func Literal(secret string) SecretSource {
	return SecretSource{literal: func() string { return secret }}
}

// IsZero reports whether no source is given.
func (s SecretSource) IsZero() bool { return s.Env == "" && s.File == "" && s.literal == nil }

// Resolve returns the secret, without the white space around it.
func (s SecretSource) Resolve(l Lookup) (string, error) {
	switch {
	case s.literal != nil:
		return s.literal(), nil
	case s.Env != "":
		if secret := strings.TrimSpace(l.getenv(s.Env)); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("the environment variable %s is not set; export it and try again", s.Env)
	case s.File != "":
		data, err := l.Read(s.File)
		if err != nil {
			return "", fmt.Errorf("read a secret: %w", err)
		}
		if secret := strings.TrimSpace(string(data)); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("the secret file %s is empty", l.Path(s.File))
	default:
		return "", errors.New("no secret is named; set env or file")
	}
}
