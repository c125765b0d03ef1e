// Package restconfig fits a caller's Kubernetes config to the library.
package restconfig

import "k8s.io/client-go/rest"

// ForLibrary returns a copy of config without two of client-go's defaults. What
// the caller has set stays.
func ForLibrary(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	if config.QPS == 0 {
		// Five requests a second would be spent as downtime, and the server has its own flow control.
		config.QPS = -1
	}
	if config.WarningHandler == nil && config.WarningHandlerWithContext == nil {
		config.WarningHandler = rest.NoWarnings{} // the default one prints
	}
	return config
}
