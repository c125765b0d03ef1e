package csi

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ConfigKey is the key of the config in its Secret, unless the chart is told
// otherwise.
const ConfigKey = "config.yaml"

// Secret is a string that neither prints nor marshals.
type Secret string

const hidden = "(hidden)"

// Reveal returns the secret itself.
func (s Secret) Reveal() string { return string(s) }

// Format prints a placeholder for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText returns a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Config is the driver's config file. The Proxmox cloud controller reads the
// same format.
type Config struct {
	// OwnerVMID is the VMID in the names of new disks. Zero means
	// [DefaultOwnerVMID].
	OwnerVMID int
	// Provider is "capmox" under Cluster API, and otherwise empty.
	Provider string
	Clusters []Connection
}

// Connection is how the driver reaches one Proxmox cluster. It has either a
// token or a password.
type Connection struct {
	Region string
	// URL ends in /api2/json.
	URL string
	// Insecure turns certificate checks off. See [Driver.CA] for a better way.
	Insecure bool

	TokenID     string
	TokenSecret Secret
	// TokenIDFile and TokenSecretFile are paths in the controller's container.
	TokenIDFile, TokenSecretFile string

	Username string
	Password Secret
}

// RevealToken returns the token as "user@realm!name=secret", or "" without one.
func (c Connection) RevealToken() string {
	if c.TokenID == "" || c.TokenSecret == "" {
		return ""
	}
	return c.TokenID + "=" + c.TokenSecret.Reveal()
}

// Region returns the connection for the named region.
func (c Config) Region(name string) (Connection, bool) {
	for _, conn := range c.Clusters {
		if conn.Region == name {
			return conn, true
		}
	}
	return Connection{}, false
}

// Choose returns the connection for the named region, or without a name the only one.
func (c Config) Choose(region string) (Connection, error) {
	var names []string
	for _, conn := range c.Clusters {
		if conn.Region == region || region == "" && len(c.Clusters) == 1 {
			return conn, nil
		}
		names = append(names, conn.Region)
	}
	if region == "" {
		return Connection{}, fmt.Errorf("the CSI driver has several regions: %s", strings.Join(names, ", "))
	}
	return Connection{}, fmt.Errorf("the CSI driver has no region %q, only %s", region, strings.Join(names, ", "))
}

type configFile struct {
	Features struct {
		Provider string `yaml:"provider,omitempty"`
		// The driver's manual spells this key controllerVMID, which it ignores.
		OwnerVMID int `yaml:"controllerVmID,omitempty"`
	} `yaml:"features,omitempty"`
	Clusters []connectionFile `yaml:"clusters"`
}

type connectionFile struct {
	URL             string `yaml:"url"`
	Insecure        bool   `yaml:"insecure"`
	TokenID         string `yaml:"token_id,omitempty"`
	TokenSecret     string `yaml:"token_secret,omitempty"`
	TokenIDFile     string `yaml:"token_id_file,omitempty"`
	TokenSecretFile string `yaml:"token_secret_file,omitempty"`
	Username        string `yaml:"username,omitempty"`
	Password        string `yaml:"password,omitempty"`
	Region          string `yaml:"region"`
}

var yamlLine = regexp.MustCompile(`line \d+`)

// ParseConfig reads a config by the driver's rules, so unknown keys are passed
// over. It fills in OwnerVMID.
func ParseConfig(data []byte) (Config, error) {
	var file configFile
	if err := yaml.Unmarshal(data, &file); err != nil {
		// The parser's own message may quote a secret.
		where := strings.TrimSuffix(" at "+yamlLine.FindString(err.Error()), " at ")
		return Config{}, fmt.Errorf("driver config: malformed YAML or a value of the wrong type%s", where)
	}
	config := Config{OwnerVMID: file.Features.OwnerVMID, Provider: file.Features.Provider}
	if config.OwnerVMID == 0 {
		config.OwnerVMID = DefaultOwnerVMID
	}
	for _, c := range file.Clusters {
		config.Clusters = append(config.Clusters, Connection{
			Region: c.Region, URL: c.URL, Insecure: c.Insecure,
			TokenID: c.TokenID, TokenSecret: Secret(c.TokenSecret),
			TokenIDFile: c.TokenIDFile, TokenSecretFile: c.TokenSecretFile,
			Username: c.Username, Password: Secret(c.Password),
		})
	}
	if err := config.validate(); err != nil {
		return Config{}, err
	}
	return config, nil
}

// Marshal returns the file that the driver reads, secrets included. It refuses
// a config on which the driver would not start.
func (c Config) Marshal() ([]byte, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	var file configFile
	file.Features.Provider = c.Provider
	if c.OwnerVMID != DefaultOwnerVMID {
		file.Features.OwnerVMID = c.OwnerVMID
	}
	for _, conn := range c.Clusters {
		file.Clusters = append(file.Clusters, connectionFile{
			Region: conn.Region, URL: conn.URL, Insecure: conn.Insecure,
			TokenID: conn.TokenID, TokenSecret: conn.TokenSecret.Reveal(),
			TokenIDFile: conn.TokenIDFile, TokenSecretFile: conn.TokenSecretFile,
			Username: conn.Username, Password: conn.Password.Reveal(),
		})
	}
	return yaml.Marshal(file)
}

func (c Config) validate() error {
	var problems []error
	if len(c.Clusters) == 0 {
		problems = append(problems, errors.New("driver config: it lists no clusters"))
	}
	if c.OwnerVMID != 0 && c.OwnerVMID <= 100 {
		problems = append(problems, fmt.Errorf("driver config: the owner VMID is %d, and must be above 100", c.OwnerVMID))
	}
	for i, conn := range c.Clusters {
		for _, problem := range conn.problems() {
			problems = append(problems, fmt.Errorf("driver config: cluster %d %s", i+1, problem))
		}
	}
	return errors.Join(problems...)
}

func (c Connection) problems() []string {
	var problems []string
	if c.Region == "" {
		problems = append(problems, "has no region")
	}
	if !strings.HasPrefix(c.URL, "https://") && !strings.HasPrefix(c.URL, "http://") {
		problems = append(problems, "needs a URL such as https://pve.example.com:8006/api2/json")
	}
	id, secret := c.TokenID != "" || c.TokenIDFile != "", c.TokenSecret != "" || c.TokenSecretFile != ""
	password := c.Username != "" && c.Password != ""
	switch {
	case c.TokenID != "" && c.TokenIDFile != "", c.TokenSecret != "" && c.TokenSecretFile != "":
		problems = append(problems, "gives its token both inline and as a file")
	case password && (id || secret):
		problems = append(problems, "has both a token and a password")
	case !password && (!id || !secret):
		problems = append(problems, "needs a token ID and secret, or a user name and password")
	}
	return problems
}
