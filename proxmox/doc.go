// Package proxmox is a typed client for the parts of Proxmox VE 8 and 9 that
// running Kubernetes needs: hosts, VMs, storages, images, tasks and tokens.
//
// Use it where a wrong answer is costly. Proxmox hides what a token may not
// see, serves lists that lag, and rewrites the values it is given; the client
// accounts for each. For any other endpoint, use go-proxmox, on which this
// package is built.
//
// # Tasks
//
// A call that starts a Proxmox task returns when the task has ended, with a
// [*TaskError] if it failed. Only a few tasks run at once on each host and each
// storage (see [WithConcurrency]), so callers may start as many as they like.
// [WithWarnings] hears of a task that succeeds with warnings.
//
// # Failures
//
// An endpoint that is down is passed over. A request is sent again only if it
// is safe to repeat, or is known not to have arrived. When neither holds, the
// error matches [ErrUncertain]: read the state before trying again.
//
// [ErrNotFound] means that the object is proved to be gone. A VM that a list
// does not show may only be hidden from the token, which is [ErrNotVisible].
//
// To test code that uses this package, see package proxmoxtest.
package proxmox
