package spec

import "bytes"

// Portable returns the connection without the settings that may differ from one machine to the next.
func (c Connection) Portable() Connection {
	return Connection{AddonEndpoint: c.AddonEndpoint, Region: c.Region}
}

// StoredInputs returns the files of patches, manifests and values as a repository
// has them: nothing in them is decrypted or filled in. One that cannot be read is empty.
func (r *Resolved) StoredInputs(l Lookup) map[string][]byte {
	files := map[string][]byte{}
	add := func(path string) {
		if _, read := files[path]; path != "" && !read {
			data, _ := l.readFile(l.Path(path))
			files[path] = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		}
	}
	for _, n := range r.Nodes {
		for _, patch := range n.Patches {
			add(patch.File)
		}
	}
	for _, manifest := range r.Kubernetes.InlineManifests {
		add(manifest.File)
	}
	for _, release := range r.Charts {
		for _, path := range release.ValuesFiles {
			add(path)
		}
	}
	return files
}
