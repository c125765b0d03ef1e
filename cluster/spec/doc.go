// Package spec holds the two kinds of file that describe what kubepve builds: a
// [Cluster], and a [ProxmoxCSI] for storage in a cluster that already exists.
//
// Use it to read such a file with [Parse], or to build the same value in Go,
// before handing it to package cluster. [Cluster.Resolve] checks a spec, fills
// in its defaults and lists its nodes. Nothing here uses the network, and
// secrets and other files are read only on request, through a [Lookup].
//
// # Placeholders
//
// Name patterns, tags, label values, VM descriptions and the environment of
// extension services may hold these placeholders:
//
//	{cluster} {environment} {domain} {region}   from the cluster
//	{pool} or {name}, {index}, {role}           the node's identity and role
//	{public}, {visibility}                      true or false; public or private
//	{node}                                      the node's name (not in a name pattern)
//	{host}                                      its Proxmox host (not in a name pattern or tag)
//
// Doubled braces, as in {{node}}, stand for single ones.
package spec
