package sandbox

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/proxmox"
)

// call sends what the product's client never would, and returns the status
// line and the body.
func call(t *testing.T, s *Sandbox, method, path, contentType, body string) string {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.Proxmox.CA())
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	request := must(http.NewRequestWithContext(t.Context(), method, must(proxmox.NormalizeURL(s.Endpoint))(t)+path, strings.NewReader(body)))(t)
	request.Header.Set("Authorization", "PVEAPIToken="+s.Token)
	request.Header.Set("Content-Type", contentType)
	response, err := client.Do(request)
	check(t, err)
	defer response.Body.Close()
	return response.Status + " " + string(must(io.ReadAll(response.Body))(t))
}

func TestASnippetCannotBeUploaded(t *testing.T) {
	t.Parallel()
	s := New(t, Options{NoKubernetes: true})
	for content, want := range map[string]string{"iso": "200 ", "snippets": "400 "} {
		reply := call(t, s, http.MethodPost, "/nodes/pve1/storage/local/upload", "multipart/form-data; boundary=b",
			"--b\r\nContent-Disposition: form-data; name=\"content\"\r\n\r\n"+content+
				"\r\n--b\r\nContent-Disposition: form-data; name=\"filename\"; filename=\"meta.iso\"\r\n\r\ndata\r\n--b--\r\n")
		if !strings.HasPrefix(reply, want) {
			t.Errorf("uploading %s: %s", content, reply)
		}
	}
}

func TestATokensSecretIsShownOnce(t *testing.T) {
	t.Parallel()
	s := New(t, Options{NoKubernetes: true})
	pve := s.Proxmox.Client("")
	check(t, pve.CreateUser(t.Context(), proxmox.User{ID: "csi@pve"}))
	token := must(pve.CreateToken(t.Context(), proxmox.TokenInfo{ID: "csi@pve!first"}))(t)

	if list := call(t, s, http.MethodGet, "/access/users/csi@pve/token", "", ""); !strings.Contains(list, "first") || strings.Contains(list, token.Secret()) {
		t.Errorf("the list of tokens: %s", list)
	}
	if again := call(t, s, http.MethodPost, "/access/users/csi@pve/token/first", "", ""); !strings.Contains(again, "already exists") {
		t.Errorf("creating it again: %s", again)
	}
}
