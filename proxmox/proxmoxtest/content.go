package proxmoxtest

import (
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
)

// needVolume is the check for reading a volume or giving it to a VM.
func (c *call) needVolume(v volume) error {
	at := "/storage/" + v.storage.Name
	switch {
	case c.may(at, "Datastore.Allocate"):
		return nil
	case v.isISO():
		return c.need(at, "Datastore.AllocateSpace", "Datastore.Audit")
	case v.owner() == atoi(c.http.PathValue("vmid"), 0):
		return nil
	}
	return cmp.Or(c.need(at, "Datastore.Audit"), c.need(vmPath(v.owner()), "VM.Config.Disk"))
}

func (s *Simulator) listContent(c *call) (any, error) {
	st, place, rows := c.storage, c.storage.place(c.host.Name), []object{}
	wants := func(content string) bool { return st.holds(content) && cmp.Or(c.params["content"], content) == content }
	if wants("images") {
		sizes, err := s.disks(st, place)
		if err != nil {
			return nil, err
		}
		seesAll := c.may("/storage/"+st.Name, "Datastore.Allocate")
		for name, size := range sizes {
			v, format := volume{st, place, name}, "raw"
			if st.holdsFiles() {
				format = path.Ext(name)[1:]
			}
			if owner := v.owner(); cmp.Or(c.vmid, owner) == owner && (seesAll || c.needVolume(v) == nil) {
				rows = append(rows, object{"volid": v.id(), "content": "images", "format": format, "size": size, "vmid": owner})
			}
		}
	}
	for key, f := range st.files {
		if key[0] == place && wants("iso") && c.vmid == 0 {
			rows = append(rows, object{"volid": st.Name + ":" + key[1], "content": "iso", "format": "iso", "size": len(f.data)})
		}
	}
	return rows, nil
}

var allocationSize = regexp.MustCompile(`^\d+[MG]?$`)

func (s *Simulator) allocateVolume(c *call) (any, error) {
	st, name, size := c.storage, c.params["filename"], c.params["size"]
	if !allocationSize.MatchString(size) {
		return nil, badParam("size", "value does not match the regex pattern")
	}
	if !strings.ContainsAny(size, "MG") {
		size += "K"
	}
	v := volume{st, st.place(c.host.Name), name}
	if st.holdsFiles() {
		v.name = fmt.Sprintf("%d/%s", c.vmid, name)
	}
	if v.owner() != c.vmid {
		return nil, fmt.Errorf("illegal name '%s' - should be 'vm-%d-*'", name, c.vmid)
	}
	return v.id(), s.allocate(v, parseSize(size))
}

// deleteVolume does not look whether a VM uses the volume.
func (s *Simulator) deleteVolume(c *call) (any, error) {
	v, err := s.volume(c.host.Name, c.storage.Name+":"+strings.TrimPrefix(c.http.PathValue("volume"), c.storage.Name+":"))
	if err != nil {
		return nil, err
	}
	subject := c.storage.Name
	if !v.isISO() {
		subject = fmt.Sprintf("%d@%s", v.owner(), subject)
	}
	return s.fork(c, "imgdel", subject, func(t *task) error {
		if err := s.takeTime(t); err != nil {
			return err
		}
		return s.free(v)
	})
}

var (
	oddCharacters = regexp.MustCompile(`[^\w.+=-]`)
	isoExtension  = regexp.MustCompile(`\.(?i:iso|img)$`)
)

// isoTarget says where an upload or a download goes.
func (c *call) isoTarget() (volume, error) {
	st, content := c.storage, c.params["content"]
	name := oddCharacters.ReplaceAllString(path.Base(c.params["filename"]), "_")
	switch {
	case !st.holdsFiles():
		return volume{}, fmt.Errorf("can't upload to storage type '%s'", st.Type)
	case content != "iso":
		return volume{}, badParam("content", "upload content type '%s' not allowed", content)
	case !isoExtension.MatchString(name):
		return volume{}, badParam("filename", "wrong file extension")
	case !st.holds(content):
		return volume{}, fmt.Errorf("storage '%s' does not support '%s' content", st.Name, content)
	}
	return volume{st, st.place(c.host.Name), "iso/" + name}, nil
}

func (c *call) verify(data []byte) error {
	var got string
	switch algorithm := c.params["checksum-algorithm"]; algorithm {
	case "":
		return nil
	case "sha256":
		got = fmt.Sprintf("%x", sha256.Sum256(data))
	case "sha512":
		got = fmt.Sprintf("%x", sha512.Sum512(data))
	default:
		return fmt.Errorf("the simulator has no checksum algorithm '%s'", algorithm)
	}
	if want := c.params["checksum"]; !strings.EqualFold(got, want) {
		return fmt.Errorf("checksum mismatch: got '%s' != expect '%s'", got, want)
	}
	return nil
}

func (s *Simulator) uploadFile(c *call) (any, error) {
	v, err := c.isoTarget()
	if err != nil {
		return nil, err
	}
	return s.fork(c, "imgcopy", "", func(t *task) error {
		if err := cmp.Or(s.takeTime(t), c.verify(c.upload)); err != nil {
			return err
		}
		v.storage.files[v.key()] = file{data: c.upload}
		return nil
	})
}

func allowDownload(c *call) error {
	if err := c.need("/storage/"+c.http.PathValue("storage"), "Datastore.AllocateTemplate"); err != nil {
		return err
	}
	if c.may("/nodes/"+c.http.PathValue("node"), "Sys.AccessNetwork") || c.may("/", "Sys.Audit") && c.may("/", "Sys.Modify") {
		return nil
	}
	return errForbidden
}

func (s *Simulator) downloadFile(c *call) (any, error) {
	v, err := c.isoTarget()
	if err != nil {
		return nil, err
	}
	return s.fork(c, "download", path.Base(v.name), func(t *task) error {
		url, target := c.params["url"], path.Join(v.storage.Path, "template", v.name)
		t.print("downloading %s to %s", url, target)
		if existing, ok := v.storage.files[v.key()]; ok {
			if c.params["checksum"] == "" {
				return fmt.Errorf("refusing to override existing file '%s'", target)
			}
			return c.verify(existing.data)
		}
		if err := s.takeTime(t); err != nil {
			return err
		}
		var data []byte
		if err := s.unlocked(func() (err error) { data, err = s.fetch(url, c.params["verify-certificates"] != "0"); return err }); err != nil {
			t.print("%v", err)
			return errors.New("download failed: exit code 8")
		}
		if err := c.verify(data); err != nil {
			return err
		}
		v.storage.files[v.key()] = file{data: data, url: url}
		return nil
	})
}

func (s *Simulator) fetch(url string, verify bool) ([]byte, error) {
	client := *cmp.Or(s.config.DownloadClient, &http.Client{})
	if client.Transport == nil || !verify {
		client.Transport = &http.Transport{
			DisableKeepAlives: true,
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: !verify}, //nolint:gosec // As the request asks.
		}
	}
	client.Transport = loopbackOnly{client.Transport}
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("ERROR %d: %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return io.ReadAll(response.Body)
}

// loopbackOnly sees redirects too.
type loopbackOnly struct{ next http.RoundTripper }

func (l loopbackOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if !isLoopback(r.URL.Hostname()) {
		return nil, errors.New("the simulator downloads only from loopback")
	}
	return l.next.RoundTrip(r)
}
