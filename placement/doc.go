// Package placement decides which host each VM goes on. Use it in any tool that
// creates VMs: it does no I/O, knows nothing of Proxmox's API, and needs only the
// standard library.
//
// [Solve] places all VMs of a [Problem] together, or none. It never moves a VM
// that exists. If there is no plan it returns a [Refusal], which says what is
// short and which small change would help. [Check] verifies a plan independently.
//
// [Headroom] and [Problem.Without] answer what-if questions. [Repair] and
// [Rebalance] are the only calls that move VMs.
//
// The same problem gives the same result on any machine, in whatever order its
// hosts and groups are listed.
package placement
