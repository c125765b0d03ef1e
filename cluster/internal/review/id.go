// Package review works out what goes with a plan to those who approve it: its ID,
// and the rights that it takes.
package review

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"slices"

	"golang.org/x/crypto/argon2"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

// Digest gathers all that a plan would do, which is more than its steps show:
// they hide secrets, shorten values, and say little of what is new.
//
// Nothing may be added that differs between two machines or two tokens.
type Digest struct {
	mac   hash.Hash
	keyed bool
	err   error
}

// NewDigest takes a key that only those who may read the cluster's secrets have,
// or nil if the cluster has none yet.
func NewDigest(key []byte) *Digest {
	return &Digest{mac: hmac.New(sha256.New, key), keyed: len(key) > 0}
}

// Add adds values that are no secret.
func (d *Digest) Add(values ...any) {
	d.err = errors.Join(d.err, json.NewEncoder(d.mac).Encode(values))
}

// AddSecret leaves values out if there is no key, since anybody could then try
// guesses against the ID.
func (d *Digest) AddSecret(values ...any) {
	if d.keyed {
		d.Add(values...)
	}
}

// AddAddons adds the tokens, add-ons and charts that have steps.
func (d *Digest) AddAddons(ctx context.Context, set addons.Set, steps []change.Step, charts *chart.Loader, lookup spec.Lookup) {
	delivered := func(kind change.Kind, name string) bool {
		i := slices.IndexFunc(steps, change.Step{Kind: kind, Name: name}.SameObject)
		return i >= 0 && steps[i].Action != change.Delete
	}
	for _, c := range set.Credentials() {
		if !delivered(change.Token, c.Name) {
			continue
		}
		config, err := c.SecretData("id", "secret")
		d.Add(config)
		if err == nil && !c.Token.IsZero() {
			var token string
			token, err = c.Token.Resolve(lookup)
			d.AddSecret(token)
		}
		d.err = errors.Join(d.err, err)
	}
	for _, a := range set.Addons {
		if delivered(change.Addon, a.Name) {
			d.err = errors.Join(d.err, d.addAddon(ctx, a, charts))
		}
	}
	for _, r := range set.Charts {
		if delivered(change.Chart, r.Name) {
			a, err := r.Load(lookup)
			d.AddSecret(a.Values)
			d.err = errors.Join(d.err, err, d.addAddon(ctx, r.Addon, charts))
		}
	}
}

func (d *Digest) addAddon(ctx context.Context, a addons.Addon, charts *chart.Loader) error {
	d.Add(a.Name, a.Values, a.Objects)
	if a.Delivery == spec.DeliveryURL {
		return nil
	}
	loaded, err := charts.Load(ctx, a.Chart)
	if err == nil {
		d.Add(loaded.Files())
	}
	return err
}

// ID returns 32 hex digits.
func (d *Digest) ID() (string, error) {
	if d.err != nil {
		return "", fmt.Errorf("working out the plan's ID: %w", d.err)
	}
	sum := d.mac.Sum(nil)
	if !d.keyed {
		// A patch may hold a password in plain text, so each guess must cost what it would against a stored one.
		const passes, kibibytes = 2, 19 << 10
		sum = argon2.IDKey(sum, []byte("kubepve plan ID"), passes, kibibytes, 1, 16)
	}
	return hex.EncodeToString(sum[:16]), nil
}
