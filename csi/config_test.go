package csi_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/csi"
)

const (
	secretMarker = "s3cret-marker"
	plainConfig  = `features:
    controllerVmID: 500
clusters:
    - url: https://pve.example.com:8006/api2/json
      insecure: false
      token_id: csi@pve!a
      token_secret: ` + secretMarker + `
      region: lab
`
)

var badConfigs = map[string]string{
	"": "no clusters",
	"clusters: [{url: pve, token_id: a, token_secret: b}]":                                        "cluster 1 has no region",
	"clusters: [{url: pve, region: r, token_id: a, token_secret: b}]":                             "needs a URL",
	"clusters: [{url: 'https://a', region: r, token_id: a}]":                                      "needs a token ID and secret",
	"clusters: [{url: 'https://a', region: r, token_id: a, token_id_file: a, token_secret: b}]":   "both inline and as a file",
	"clusters: [{url: 'https://a', region: r, token_id: a, username: root@pam, password: b}]":     "both a token and a password",
	"{features: {controllerVmID: 100}, clusters: [{url: 'https://a', username: a, password: b}]}": "must be above 100",
	"\nclusters: " + secretMarker[:6]:                                                             "wrong type at line 2",
}

func TestAConfigIsWrittenAsTheDriverReadsIt(t *testing.T) {
	config, err := csi.ParseConfig([]byte(plainConfig))
	if err != nil {
		t.Fatal(err)
	}
	if connection, ok := config.Region("lab"); !ok || connection.RevealToken() != "csi@pve!a="+secretMarker || config.OwnerVMID != 500 {
		t.Errorf("got %+v", config)
	}
	if data, err := config.Marshal(); err != nil || string(data) != plainConfig {
		t.Errorf("got %v:\n%s", err, data)
	}
	asJSON, _ := json.Marshal(config)
	if printed := fmt.Sprintf("%v %+v %#v %s", config, config, &config, asJSON); strings.Contains(printed, secretMarker) {
		t.Errorf("the secret prints: %s", printed)
	}
}

func TestAConfigOnWhichTheDriverWouldNotStartIsRefused(t *testing.T) {
	for config, want := range badConfigs {
		_, err := csi.ParseConfig([]byte(config))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, secretMarker[:6]) {
			t.Errorf("%q: got %s, want %s", config, got, want)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add(plainConfig)
	for config := range badConfigs {
		f.Add(config)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := csi.ParseConfig([]byte(text))
		if err != nil {
			return
		}
		data, err := config.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := csi.ParseConfig(data); err != nil || !cmp.Equal(config, again) {
			t.Errorf("%q came back as %q, %v", text, data, err)
		}
	})
}
