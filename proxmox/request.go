package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	pve "github.com/luthermonson/go-proxmox"

	"github.com/kubepve/kubepve/internal/wait"
)

const longestDelay = 8 * time.Second

// params are sent as strings, which Proxmox accepts for every type and in both
// queries and bodies. Go's true and false it refuses in a query.
type params map[string]string

// set leaves an empty value out.
func (p params) set(key, value string) {
	if value != "" {
		p[key] = value
	}
}

type request struct {
	method string
	path   string
	params params
	upload *upload
	// repeatable marks a write that does no harm if it arrives twice.
	repeatable bool
}

type upload struct {
	name string
	data []byte
}

func (r request) safeToRepeat() bool { return r.repeatable || r.method == http.MethodGet }

// route joins path segments, each escaped.
func route(segments ...string) string {
	return "/" + strings.Join(convert(segments, url.PathEscape), "/")
}

func get[T any](ctx context.Context, c *Client, path string, p params) (T, error) {
	var reply *T
	err := c.do(ctx, request{method: http.MethodGet, path: path, params: p}, &reply)
	if err == nil && reply == nil {
		// Read as an empty list, it would say that everything is gone.
		err = errors.New("the reply holds no data")
	}
	if err != nil {
		return *new(T), err
	}
	return *reply, nil
}

// do sends a request until it succeeds, is refused, or may not be sent again.
// go-proxmox's own retry and failover are left off, because they replay writes.
func (c *Client) do(ctx context.Context, r request, reply any) error {
	delay, uncertain := c.firstDelay, false
	for attempt := 0; ; attempt++ {
		got := c.tryEndpoints(ctx, r, reply, attempt)
		if got.err == nil {
			return nil
		}
		uncertain = uncertain || got.mayHaveActed && r.method != http.MethodGet
		again := got.transient && attempt+1 < c.attempts && (!got.mayHaveActed || r.safeToRepeat())
		if again {
			err := wait.Sleep(ctx, delay/2+rand.N(delay)) //nolint:gosec // Jitter needs no secrecy.
			if err == nil {
				delay = min(2*delay, longestDelay)
				continue
			}
			got.err = fmt.Errorf("%w (%w)", got.err, err)
		}
		if uncertain {
			return fmt.Errorf("%w: %w", ErrUncertain, got.err)
		}
		return got.err
	}
}

// outcome is what is known after sending a request.
type outcome struct {
	err error
	// transient says that the same request could succeed later.
	transient bool
	// mayHaveActed says that Proxmox may have carried it out, despite err.
	mayHaveActed bool
}

// tryEndpoints offers a request to each endpoint until one answers.
func (c *Client) tryEndpoints(ctx context.Context, r request, reply any, attempt int) outcome {
	var silent outcome
	var causes []error
	var untrusted []string
	var distrust error
	for _, e := range c.endpointOrder(attempt) {
		connected, err := c.send(ctx, e.url, r, reply)
		var refusal *APIError
		switch {
		case err == nil:
			e.markUp()
			return outcome{}
		case errors.As(err, &refusal):
			e.markUp()
			return outcome{
				err:          err,
				transient:    refusal.unreachable() || refusal.Is(errNotBegun),
				mayHaveActed: silent.mayHaveActed || refusal.unreachable() && refusal.Status != statusNotForwarded,
			}
		case ctx.Err() != nil:
			return outcome{err: ctx.Err(), mayHaveActed: silent.mayHaveActed || connected}
		}

		e.markDown()
		name := strings.TrimSuffix(e.url, apiPrefix)
		if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			untrusted, distrust = append(untrusted, name), cmp.Or(distrust, bad.Err)
			continue
		}
		causes, silent.transient = append(causes, fmt.Errorf("%w at %s: %w", ErrUnreachable, name, err)), true
		silent.mayHaveActed = silent.mayHaveActed || connected
		if connected && !r.safeToRepeat() {
			break
		}
	}
	if distrust != nil {
		causes = append(causes, fmt.Errorf("%w at %s: %w; give the cluster's CA (/etc/pve/pve-root-ca.pem on a host), and use a name that the certificate lists",
			ErrUntrusted, strings.Join(untrusted, ", "), distrust))
	}
	silent.err = errors.Join(causes...)
	return silent
}

// send makes one request. Unless it connected, nothing can have arrived.
func (c *Client) send(ctx context.Context, base string, r request, reply any) (connected bool, err error) {
	var gotConn atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { gotConn.Store(true) },
	})
	api := pve.NewClient(base,
		pve.WithHTTPClient(c.http),
		pve.WithAPIToken(c.token.ID(), c.token.Secret()),
		pve.WithUserAgent("kubepve"),
		// go-proxmox's uploads take no context.
		pve.WithRequestInterceptor(func(req *http.Request) error {
			*req = *req.WithContext(ctx)
			return nil
		}))

	target, start := r.path, time.Now()
	switch {
	case r.upload != nil:
		err = api.UploadReader(target, r.params, r.upload.name, bytes.NewReader(r.upload.data), int64(len(r.upload.data)), reply)
	case len(r.params) == 0:
		err = api.Req(ctx, r.method, target, nil, reply)
	case r.method == http.MethodGet || r.method == http.MethodDelete:
		query := url.Values{}
		for key, value := range r.params {
			query.Set(key, value)
		}
		target += "?" + query.Encode()
		err = api.Req(ctx, r.method, target, nil, reply)
	default:
		var body []byte
		if body, err = json.Marshal(r.params); err == nil {
			err = api.Req(ctx, r.method, target, body, reply)
		}
	}

	status, err := c.translate(r, err)
	if c.trace != nil {
		c.trace(Trace{Method: r.method, URL: base + target, Status: status, Duration: time.Since(start), Err: err})
	}
	return gotConn.Load(), err
}

// translate replaces go-proxmox's errors, whose idea of "not found" is too wide.
func (c *Client) translate(r request, err error) (status int, _ error) {
	if err == nil {
		return http.StatusOK, nil
	}
	if e, ok := pve.AsAPIError(err); ok {
		return e.StatusCode, &APIError{
			Method: r.method, Path: r.path, TokenID: c.TokenID(), Status: e.StatusCode, Message: e.Message, Params: e.Errors,
		}
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		return 0, e.Err
	}
	return 0, fmt.Errorf("the reply is cut short, or not Proxmox's: %w", err)
}
