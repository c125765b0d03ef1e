package topology

// AnnotationMaintenance is on a Node that was shut down for the maintenance of
// its host, and holds that host's name. It can be read while the host is offline.
const AnnotationMaintenance = "kubepve.dev/maintenance"
