package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	apiPrefix      = "/api2/json"
	workersPerHost = 3
)

// object is a JSON object in a reply.
type object = map[string]any

// refusal is an error with a status other than Proxmox's usual 500.
type refusal struct {
	status  int
	message string
	params  map[string]string
}

func (r *refusal) Error() string { return r.message }

func badParam(name, format string, args ...any) error {
	return &refusal{http.StatusBadRequest, "Parameter verification failed.", map[string]string{name: fmt.Sprintf(format, args...)}}
}

// call is a request on its way through a handler.
type call struct {
	sim    *Simulator
	http   *http.Request
	params map[string]string
	upload []byte
	token  string
	// host, vmid and storage come from the path, where it has them.
	host     *host
	vmid     int
	storage  *storage
	failTask string
}

func (c *call) isSet(name string) bool { return c.params[name] == "1" }

func (c *call) number(name string, fallback int) int { return atoi(c.params[name], fallback) }

func atoi(s string, fallback int) int {
	if n, err := strconv.Atoi(s); err == nil {
		return n
	}
	return fallback
}

// ServeHTTP serves the API under /api2/json.
func (s *Simulator) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

func (s *Simulator) serve(w http.ResponseWriter, r *http.Request, rt route) {
	if h, _ := r.Context().Value(servingHost{}).(*host); s.isOffline(h) {
		panic(http.ErrAbortHandler)
	}
	c := &call{sim: s, http: r, params: map[string]string{}}
	var secret string
	c.token, secret, _ = strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "PVEAPIToken="), "=")
	err := c.readParams()

	logged := &Request{Method: r.Method, Path: loggedPath(r), Token: c.token, Params: url.Values{}}
	for name, value := range c.params {
		logged.Params.Set(name, value)
	}
	request := *logged
	faults, timing := s.receive(logged)
	s.pause(timing.Latency)
	for _, f := range faults {
		s.pause(f.Delay)
		if f.Before != nil {
			f.Before(request)
		}
		if f.Status != 0 {
			err = &refusal{status: f.Status, message: cmp.Or(f.Message, "injected fault")}
		}
		c.failTask = cmp.Or(f.FailTask, c.failTask)
	}

	answer := s.answer(c, rt, secret, err, logged)
	if request.Status = answer.status; answer.status == http.StatusUnauthorized {
		s.pause(timing.Unauthorized)
	}
	lost := false
	for _, f := range faults {
		if f.After != nil {
			f.After(request)
		}
		lost = lost || f.LoseReply
	}
	if lost {
		panic(http.ErrAbortHandler)
	}
	answer.write(w)
}

func loggedPath(r *http.Request) string {
	path := strings.TrimPrefix(r.URL.Path, apiPrefix)
	volume := r.PathValue("volume")
	return strings.TrimSuffix(path, volume) + strings.ReplaceAll(volume, "/", "%2F")
}

// pause outlasts the client: a request that was given up on still takes effect.
func (s *Simulator) pause(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-s.ctx.Done():
		}
	}
}

type answer struct {
	status int
	reason string
	body   []byte
}

// answer runs the handler, unless the request has failed already.
func (s *Simulator) answer(c *call, rt route, secret string, err error, logged *Request) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.statsAt) >= s.timing.Lag && s.timing.Lag > 0 {
		s.refresh()
	}
	var data any
	if err == nil {
		err = s.admit(c, rt, secret)
	}
	if err == nil {
		data, err = rt.handle(c)
	}

	a, body := answer{status: http.StatusOK}, object{"data": data}
	if err != nil {
		a.status, body["data"] = http.StatusInternalServerError, nil
		a.reason, _, _ = strings.Cut(err.Error(), "\n")
		if r, ok := errors.AsType[*refusal](err); ok {
			if a.status = r.status; r.params != nil {
				body["errors"] = r.params
			}
		}
		// Most releases of Proxmox 8 have the message in the status line alone.
		if s.config.Version >= 9 {
			body["message"] = err.Error() + "\n"
		}
	}
	if a.status != http.StatusUnauthorized {
		if a.body, err = json.Marshal(body); err != nil {
			panic(err)
		}
	}
	logged.Status = a.status
	return a
}

// admit does what Proxmox does before it calls a handler.
func (s *Simulator) admit(c *call, rt route, secret string) error {
	if s.ctx.Err() != nil {
		return &refusal{status: http.StatusServiceUnavailable, message: "shutting down"}
	}
	if err := s.access.authenticate(c.token, secret); err != nil {
		return err
	}
	if rt.handle == nil {
		path := strings.TrimPrefix(c.http.URL.Path, apiPrefix)
		return &refusal{status: http.StatusNotImplemented, message: fmt.Sprintf("Method '%s %s' not implemented", c.http.Method, path)}
	}
	// The body may repeat what the path says.
	for name, value := range c.params {
		if inPath := c.http.PathValue(name); inPath == value && value != "" {
			delete(c.params, name)
		} else if inPath != "" {
			return badParam(name, "duplicate parameter (already defined in URI) with conflicting values!")
		}
	}
	c.vmid = atoi(cmp.Or(c.http.PathValue("vmid"), c.params["vmid"]), 0)
	if rt.allow != nil {
		if err := rt.allow(c); err != nil {
			return err
		}
	}
	if name := c.http.PathValue("node"); name != "" {
		if c.host = s.host(name); c.host == nil || c.host.offline && c.host.NotInDNS {
			return fmt.Errorf("hostname lookup '%[1]s' failed - failed to get address info for: %[1]s: Name or service not known", name)
		}
		if c.host.offline {
			return &refusal{status: 595, message: "No route to host"}
		}
		s.await(time.Hour, func() bool { return c.host.busyWorkers < workersPerHost })
	}
	if err := c.checkParams(rt.params); err != nil {
		return err
	}
	if c.http.Method != http.MethodGet && !s.quorate() {
		return errors.New("cluster not ready - no quorum?")
	}
	if name := c.http.PathValue("storage"); name != "" {
		var err error
		c.storage, err = s.storageOn(c.http.PathValue("node"), name)
		return err
	}
	return nil
}

// write takes the connection over for an error, since net/http has no other way
// to set the reason phrase.
func (a answer) write(w http.ResponseWriter) {
	const contentType = "application/json;charset=UTF-8"
	if a.status != http.StatusOK {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
				a.status, a.reason, contentType, len(a.body), a.body)
			return
		}
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // The client may have gone.
}
