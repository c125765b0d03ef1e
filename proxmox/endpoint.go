package proxmox

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubepve/kubepve/internal/pveurl"
)

const (
	apiPrefix = "/api2/json"
	// downFor is how long an endpoint that failed is tried last.
	downFor = time.Minute
)

// NormalizeURL returns the API's base URL, https://host:8006/api2/json, given a
// host or a URL with or without the port and the path. Behind a reverse proxy,
// write port 443 out.
func NormalizeURL(s string) (string, error) { return pveurl.Normalize(s) }

type endpoint struct {
	url      string
	failedAt atomic.Pointer[time.Time]
}

func (e *endpoint) markDown() { e.failedAt.Store(new(time.Now())) }
func (e *endpoint) markUp()   { e.failedAt.Store(nil) }

func (e *endpoint) isDown() bool {
	at := e.failedAt.Load()
	return at != nil && time.Since(*at) < downFor
}

// endpointOrder lists the endpoints in the order in which to try them: those
// that answer, turned by one for each earlier attempt, and then the rest.
func (c *Client) endpointOrder(attempt int) []*endpoint {
	var up, down []*endpoint
	for _, e := range c.endpoints {
		if e.isDown() {
			down = append(down, e)
		} else {
			up = append(up, e)
		}
	}
	turn := attempt % max(len(up), 1)
	return slices.Concat(up[turn:], up[:turn], down)
}
