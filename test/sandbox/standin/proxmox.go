package standin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const idleTimeout = 5 * time.Second

var (
	errNoVM        = errors.New("VM not found")
	errUnreachable = errors.New("VM is unreachable")
)

// proxmoxAPI makes the calls that the real programs make. It shares no code
// with the product's client, so a fault in that cannot hide here.
type proxmoxAPI struct {
	url, token string
	http       *http.Client
}

func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	if host, _, _ := net.SplitHostPort(address); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("the sandbox reaches only loopback addresses, not %s", address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (p *proxmoxAPI) call(ctx context.Context, method, path string, form url.Values, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "PVEAPIToken="+p.token)
	if form != nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := p.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Data any }{result})
}

func (p *proxmoxAPI) get(ctx context.Context, path string, result any) error {
	return p.call(ctx, http.MethodGet, path, nil, result)
}

// run makes a call and waits for the task that it started, if it started one.
func (p *proxmoxAPI) run(ctx context.Context, method, path string, form url.Values) error {
	var upid string
	if err := p.call(ctx, method, path, form, &upid); err != nil || !strings.HasPrefix(upid, "UPID:") {
		return err
	}
	host := strings.Split(upid, ":")[1]
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		var task struct{ Status, ExitStatus string }
		if err := p.get(ctx, "/nodes/"+host+"/tasks/"+url.PathEscape(upid)+"/status", &task); err != nil {
			return err
		}
		if task.ExitStatus == "OK" || strings.HasPrefix(task.ExitStatus, "WARNINGS") {
			return nil
		}
		if task.Status == "stopped" {
			return fmt.Errorf("%s %s: %s", method, path, task.ExitStatus)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// clusterResource is a row of /cluster/resources.
type clusterResource struct {
	Type, Node, Name, Status string
	VMID                     int
	Storage, PluginType      string
	Shared                   int
	MaxCPU                   float64
	MaxMem                   int64
}

func (p *proxmoxAPI) resources(ctx context.Context, kind string) ([]clusterResource, error) {
	var rows []clusterResource
	err := p.get(ctx, "/cluster/resources?type="+kind, &rows)
	return rows, err
}

type vm struct {
	clusterResource
	config map[string]any
}

func (v vm) path() string { return fmt.Sprintf("/nodes/%s/qemu/%d", v.Node, v.VMID) }

func (v vm) option(key string) string {
	value, _ := v.config[key].(string)
	return value
}

// is applies the test by which both programs accept a VM as a Node's.
func (v vm) is(node *corev1.Node) bool {
	uuid := "uuid=" + strings.ToLower(node.Status.NodeInfo.SystemUUID)
	return strings.Contains(strings.ToLower(v.option("smbios1")), uuid) && strings.HasPrefix(v.option("name"), node.Name)
}

// findVM returns the first VM whose row and then whose config pass the tests.
// A VM that the token may not see is as good as gone.
func (p *proxmoxAPI) findVM(ctx context.Context, row func(clusterResource) bool, config func(vm) bool) (vm, error) {
	rows, err := p.resources(ctx, "vm")
	if err != nil {
		return vm{}, err
	}
	missing := errNoVM
	for _, r := range rows {
		if r.Type != "qemu" || !row(r) {
			continue
		}
		if r.Status == "unknown" {
			missing = errUnreachable
			continue
		}
		found := vm{clusterResource: r}
		if err := p.get(ctx, found.path()+"/config", &found.config); err != nil {
			return vm{}, err
		}
		if config(found) {
			return found, nil
		}
	}
	return vm{}, missing
}

func (p *proxmoxAPI) vmByID(ctx context.Context, vmid int) (vm, error) {
	return p.findVM(ctx, func(r clusterResource) bool { return r.VMID == vmid }, func(vm) bool { return true })
}

// vmOf finds a Node's VM by its provider ID, its annotation, or name and UUID.
func (p *proxmoxAPI) vmOf(ctx context.Context, node *corev1.Node) (vm, error) {
	if _, vmid := instanceOf(node); vmid != 0 {
		return p.vmByID(ctx, vmid)
	}
	return p.findVM(ctx,
		func(r clusterResource) bool { return r.Status == "unknown" || strings.HasPrefix(r.Name, node.Name) },
		func(v vm) bool { return v.is(node) })
}
