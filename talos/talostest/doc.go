// Package talostest simulates Talos machines and an image factory.
//
// Use it to test a program that installs or operates Talos, where there is no
// hypervisor. A [Machine] is given [Hardware] and boots as Talos 1.11 to 1.14
// would: from an ISO of the [Factory] into maintenance mode, with the name and
// addresses of its cidata ISO, and after its first config from its own disk. It
// serves machinery's gRPC API on port 50000 of each loopback address that it
// has, so real clients work against it, talosctl among them.
//
// The machines of a [Lab] form etcd clusters. No etcd or Kubernetes runs: the
// lab keeps the member list and the quorum, and calls [Hooks] where real ones
// would start and stop.
//
// Behaviour and error codes follow Talos's source, for the calls that package
// talos makes; other calls are unimplemented. Every reboot goes through the boot
// order, which real Talos can skip with kexec. Of a machine config's network
// settings, only the hostname and the VIP take effect.
package talostest
