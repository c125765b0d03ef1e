package proxmox

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// maxConnections bounds the requests in flight to one endpoint.
	maxConnections = 16
	connectTimeout = 5 * time.Second
	// idleTimeout is short so that we drop a quiet connection before pveproxy
	// does. A write on a connection that it is closing would be uncertain.
	idleTimeout = 3 * time.Second
)

// Client talks to one Proxmox cluster. It is safe for concurrent use.
type Client struct {
	settings
	token     Token
	endpoints []*endpoint
	http      *http.Client
	limiter   limiter
}

type settings struct {
	ca                  []byte
	insecure            bool
	proxy               func(*http.Request) (*url.URL, error)
	trace               func(Trace)
	onWarning           func(Task, string)
	timeout             time.Duration
	attempts            int
	firstDelay          time.Duration
	pollInterval        time.Duration
	perHost, perStorage int
}

// Option configures a [Client].
type Option func(*settings)

// WithCA trusts the given PEM certificates in place of the system's. Proxmox
// keeps its own in /etc/pve/pve-root-ca.pem.
func WithCA(pem []byte) Option { return func(s *settings) { s.ca = pem } }

// WithInsecure accepts any certificate, and so lets anyone on the path read
// the token.
func WithInsecure() Option { return func(s *settings) { s.insecure = true } }

// WithProxy chooses a proxy for each request, as [http.Transport.Proxy] does.
// By default there is none.
func WithProxy(proxy func(*http.Request) (*url.URL, error)) Option {
	return func(s *settings) { s.proxy = proxy }
}

// WithTrace calls f after each request, from many goroutines at once.
func WithTrace(f func(Trace)) Option { return func(s *settings) { s.trace = f } }

// WithWarnings calls f with each warning of a task that has succeeded, from many goroutines at once.
func WithWarnings(f func(task Task, warning string)) Option {
	return func(s *settings) { s.onWarning = f }
}

// WithTimeout bounds each request, not the task that it starts. The default is
// a minute.
func WithTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// WithRetry sets how often a request that is safe to repeat is tried, and the
// first delay, which then doubles. The defaults are 5 and 250 ms.
func WithRetry(attempts int, firstDelay time.Duration) Option {
	return func(s *settings) { s.attempts, s.firstDelay = attempts, firstDelay }
}

// WithPollInterval sets the longest pause between two looks at a task. The
// default is 500 ms; young tasks are looked at more often.
func WithPollInterval(longest time.Duration) Option {
	return func(s *settings) { s.pollInterval = longest }
}

// WithConcurrency sets how many of this client's tasks may run at once on one
// host and on one storage. The defaults are 6 and 4.
func WithConcurrency(perHost, perStorage int) Option {
	return func(s *settings) { s.perHost, s.perStorage = perHost, perStorage }
}

// Trace describes one request. It holds no header and no body, so no secret.
type Trace struct {
	Method string
	URL    string
	// Status is 0 when there was no reply.
	Status   int
	Duration time.Duration
	Err      error
}

// String returns the trace as a log line.
func (t Trace) String() string {
	took := t.Duration.Round(time.Millisecond)
	if t.Status == 0 {
		return fmt.Sprintf("%s %s: %v (%s)", t.Method, t.URL, t.Err, took)
	}
	return fmt.Sprintf("%s %s: %d (%s)", t.Method, t.URL, t.Status, took)
}

// New returns a client for the cluster that answers at the endpoints, each in a
// form that [NormalizeURL] accepts. It does not connect yet.
func New(endpoints []string, token Token, opts ...Option) (*Client, error) {
	c := &Client{token: token, settings: settings{
		timeout: time.Minute, attempts: 5, firstDelay: 250 * time.Millisecond,
		pollInterval: 500 * time.Millisecond, perHost: 6, perStorage: 4,
	}}
	for _, opt := range opts {
		opt(&c.settings)
	}

	var problems []error
	if len(endpoints) == 0 {
		problems = append(problems, errors.New("no Proxmox endpoint is given"))
	}
	for _, raw := range endpoints {
		base, err := NormalizeURL(raw)
		problems = append(problems, err)
		c.endpoints = append(c.endpoints, &endpoint{url: base})
	}
	if token.IsZero() {
		problems = append(problems, errors.New("no Proxmox API token is given"))
	}
	if min(c.attempts, c.perHost, c.perStorage) < 1 || min(c.timeout, c.firstDelay, c.pollInterval) <= 0 {
		problems = append(problems, errors.New("the Proxmox client's attempts, concurrency, timeout and delays must be above zero"))
	}
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.insecure} //nolint:gosec // Only when the caller asks.
	if len(c.ca) > 0 {
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM(c.ca) {
			problems = append(problems, errors.New("the Proxmox CA holds no PEM certificate; copy /etc/pve/pve-root-ca.pem from a host"))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	c.http = &http.Client{
		Timeout:       c.timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		// This transport speaks only HTTP/1.1, as it must: older versions of
		// Proxmox put their error messages in the status line alone.
		Transport: &http.Transport{
			Proxy:               c.proxy,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig:     tlsConfig,
			TLSHandshakeTimeout: 2 * connectTimeout,
			MaxConnsPerHost:     maxConnections,
			MaxIdleConnsPerHost: maxConnections,
			IdleConnTimeout:     idleTimeout,
		},
	}
	return c, nil
}

// As returns a client for the same endpoints that uses another token.
func (c *Client) As(token Token) *Client {
	return &Client{settings: c.settings, token: token, endpoints: c.endpoints, http: c.http}
}

// Endpoints returns the API's base URLs.
func (c *Client) Endpoints() []string {
	return convert(c.endpoints, func(e *endpoint) string { return e.url })
}

// TokenID returns the ID of the token that the client uses.
func (c *Client) TokenID() string { return c.token.ID() }

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }
