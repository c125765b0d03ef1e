package topology

// The annotations of a PersistentVolume that a cluster has inherited from the
// destroyed cluster whose place it takes. Such a volume is Released, has the
// reclaim policy Retain, and names its old claim with the old UID, so that
// nothing binds to it until it is recovered.
const (
	// AnnotationEarlierCluster holds the UID of the kube-system namespace of
	// the cluster in which the volume was last bound.
	AnnotationEarlierCluster = "kubepve.dev/earlier-cluster"
	// AnnotationEarlierClaim holds the old PersistentVolumeClaim as JSON: its
	// name, namespace, labels, annotations and spec. It is absent if the claim
	// had been deleted before its cluster was.
	AnnotationEarlierClaim = "kubepve.dev/earlier-claim"
	// AnnotationReclaimPolicy holds the reclaim policy that the volume had.
	AnnotationReclaimPolicy = "kubepve.dev/reclaim-policy"
	// AnnotationReleased holds the time of the destroy, in RFC 3339, or when
	// the volume was Released before that.
	AnnotationReleased = "kubepve.dev/released"
)
