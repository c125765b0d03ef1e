package cluster

import "time"

// Hurry shortens the waits that only a real node needs.
func (c *Cluster) Hurry() {
	c.waits.Failure, c.waits.VIP, c.waits.Creating = time.Second, 10*time.Second, 10*time.Second
}
