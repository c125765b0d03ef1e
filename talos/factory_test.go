package talos_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

func TestSchematicIDsAreThoseOfTheRealFactory(t *testing.T) {
	t.Parallel()
	for id, extensions := range map[string][]string{
		"376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba": nil,
		"ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515": {talos.GuestAgent},
		"7d4c31cbd96db9f90c874990697c523482b2bae27fb4631d5583dcd9c281b1ff": {talos.GuestAgent, "siderolabs/tailscale"},
	} {
		equal(t, fmt.Sprint(extensions), talos.Schematic{Extensions: extensions}.ID(), id)
	}
}

func TestAnImageIsServedOnceItsSchematicIsRegistered(t *testing.T) {
	t.Parallel()
	images := talostest.NewFactory()
	var posts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && posts.Add(1) == 1 {
			http.Error(w, "busy", http.StatusServiceUnavailable)
			return
		}
		images.ServeHTTP(w, r)
	}))
	defer server.Close()
	factory := must(talos.NewFactory(server.URL + "/"))
	schematic := talos.Schematic{Extensions: []string{talos.GuestAgent}, KernelArgs: []string{"console=ttyS0"}}
	download := func() int {
		response, err := server.Client().Get(factory.ISOURL(talos.Image{Schematic: schematic.ID(), Version: "1.13.9"}))
		check(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}

	equal(t, "before", download(), http.StatusNotFound)
	equal(t, "ID", must(factory.Register(t.Context(), schematic)), schematic.ID())
	equal(t, "after", download(), http.StatusOK)
}

func TestAServerThatIsNoFactoryIsAskedOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		code       int
		body, want string
	}{
		{http.StatusNotFound, "no such page\n<html>", "404 Not Found: no such page"},
		{http.StatusOK, "<html>", "check that the URL is a factory's"},
		{http.StatusCreated, `{"id": "abc"}`, "names the schematic abc"},
	} {
		var posts atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			posts.Add(1)
			w.WriteHeader(c.code)
			fmt.Fprint(w, c.body)
		}))
		_, err := must(talos.NewFactory(server.URL)).Register(t.Context(), talos.Schematic{})
		server.Close()
		fails(t, err, nil, server.URL, c.want)
		equal(t, "requests", posts.Load(), 1)
	}
}

func TestABadFactoryAddressIsRefusedAndNotQuoted(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"factory.example.com", "ftp://factory.example.com", "https://a:" + marker + "@factory.example.com", "https://a:" + marker + "@[/"} {
		_, err := talos.NewFactory(address)
		fails(t, err, nil, "image factory")
	}
}
