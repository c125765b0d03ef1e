package kept

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// A record is stored in the comments of disabled Proxmox users, which have no
// password, token or right. Of all that the operator's token may write and read
// back, only those outlive the VMs: the API cannot read a file that it uploaded.
const (
	format = 1
	// partSize leaves room for the header in a comment of 2048 characters.
	partSize = 1900
	// maxParts keeps a record to a quarter of the 1 MiB that Proxmox allows the file of all users.
	maxParts = 128
	maxJSON  = 64 << 20
)

// ErrTooLarge means that a record would take too much of Proxmox's file of users.
var ErrTooLarge = errors.New("the record is too large for Proxmox to hold")

var (
	userPattern   = regexp.MustCompile(`^(kubepve-volumes-[0-9a-f]{12})-\d+@pve$`)
	headerPattern = regexp.MustCompile(`^kubepve/v(\d+) volumes-of=(\S+)(?: part=(\d+)/(\d+) (\S+))?`)
)

// Stored is a record as Proxmox holds it.
type Stored struct {
	// Name is what the IDs of its Users begin with.
	Name  string
	Users []string
	// Record is empty unless Whole is set. A run that was cut short, while it
	// wrote or deleted the users, leaves only some of them.
	Record
	Whole bool
}

// Users returns the users that hold the record of the cluster with a name.
func (r Record) Users(name string) ([]proxmox.User, error) {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
	if err := errors.Join(json.NewEncoder(zip).Encode(r), zip.Close()); err != nil {
		return nil, err
	}
	parts := slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, packed.Bytes()), partSize))
	if len(parts) > maxParts {
		return nil, ErrTooLarge
	}
	sum := sha256.Sum256(append([]byte(name), packed.Bytes()...))
	users := make([]proxmox.User, len(parts))
	for i, part := range parts {
		users[i] = proxmox.User{
			ID:       fmt.Sprintf("kubepve-volumes-%x-%d@pve", sum[:6], i+1),
			Comment:  fmt.Sprintf("kubepve/v%d volumes-of=%s part=%d/%d %s", format, name, i+1, len(parts), part),
			Disabled: true,
		}
	}
	return users, nil
}

// Find returns the records that users hold for the cluster with a name, oldest first.
func Find(users []proxmox.User, name string) ([]Stored, error) {
	var found []Stored
	parts, totals := map[string]map[int]string{}, map[string]int{}
	for _, user := range users {
		id, header := userPattern.FindStringSubmatch(user.ID), headerPattern.FindStringSubmatch(user.Comment)
		if id == nil || header == nil || header[2] != name {
			continue
		}
		if header[1] != strconv.Itoa(format) {
			return nil, fmt.Errorf("the Proxmox user %s records volumes in format %s, and this kubepve knows only %d: upgrade kubepve", user.ID, header[1], format)
		}
		if parts[id[1]] == nil {
			parts[id[1]] = map[int]string{}
			found = append(found, Stored{Name: id[1]})
		}
		stored := &found[slices.IndexFunc(found, func(s Stored) bool { return s.Name == id[1] })]
		stored.Users = append(stored.Users, user.ID)
		part, _ := strconv.Atoi(header[3])
		totals[id[1]], _ = strconv.Atoi(header[4])
		parts[id[1]][part] = header[5]
	}
	for i := range found {
		stored := &found[i]
		if len(parts[stored.Name]) < totals[stored.Name] {
			continue
		}
		var text bytes.Buffer
		for part := range totals[stored.Name] {
			text.WriteString(parts[stored.Name][part+1])
		}
		var err error
		if stored.Record, err = decode(&text); err != nil {
			return nil, fmt.Errorf("the comments of the Proxmox users %s-* record the volumes of an earlier cluster %s, and are damaged (%w): "+
				"undo the edit, or delete those users to go on without the names of its disks", stored.Name, name, err)
		}
		stored.Whole = true
	}
	slices.SortStableFunc(found, func(a, b Stored) int { return a.Time.Compare(b.Time) })
	return found, nil
}

func decode(text io.Reader) (record Record, err error) {
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, text))
	if err != nil {
		return Record{}, err
	}
	data, err := io.ReadAll(io.LimitReader(zip, maxJSON))
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	// Whoever may edit users must not get a host path, or a disk deleted, through this.
	for i, pv := range record.Volumes {
		_, foreign := csi.HandleOf(&record.Volumes[i])
		if ref := pv.Spec.ClaimRef; foreign != nil || ref == nil || ref.UID == "" || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			return Record{}, fmt.Errorf("%q is no released volume of the driver", pv.Name)
		}
	}
	return record, err
}
