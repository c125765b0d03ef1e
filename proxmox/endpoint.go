package proxmox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	defaultPort = "8006"
	apiPrefix   = "/api2/json"
	// downFor is how long an endpoint that failed is tried last.
	downFor = time.Minute
)

// NormalizeURL returns the API's base URL, https://host:8006/api2/json, given a
// host or a URL with or without the port and the path. Behind a reverse proxy,
// write port 443 out.
func NormalizeURL(s string) (string, error) {
	s = strings.TrimSpace(s)
	if strings.Contains(s, "@") {
		return "", errors.New("a Proxmox URL must not hold credentials; give an API token instead")
	}
	full := s
	if addr, err := netip.ParseAddr(s); err == nil {
		full = net.JoinHostPort(addr.String(), defaultPort)
	}
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" {
		return "", fmt.Errorf("%q is not a Proxmox URL; write it like https://pve1.example.com:8006", s)
	}
	if u.Scheme != "https" {
		return "", fmt.Errorf("the Proxmox URL %q must start with https://, or the token would travel in the clear", s)
	}
	port := u.Port()
	if port == "" {
		port = defaultPort
	}
	base := url.URL{
		Scheme: u.Scheme,
		Host:   net.JoinHostPort(u.Hostname(), port),
		Path:   strings.TrimSuffix(strings.TrimRight(u.Path, "/"), apiPrefix) + apiPrefix,
	}
	return base.String(), nil
}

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
