package storagehost

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
)

// Commands plays a program that only Proxmox has, and returns its output.
type Commands func(host string, args ...string) (string, error)

// forwarder stands in for qm, and for the programs that work on a lock in
// /etc/pve, which the hosts lack. It passes its arguments to the relay.
const forwarder = `#!/bin/sh
program=${0##*/} reply=${0%/*}/reply.$$
case "$program $*" in qm\ * | *" /etc/pve/priv/lock"*) ;; *) exec "/bin/$program" "$@" ;; esac
mkfifo "$reply" && exec 3<>"$reply" || exit
echo "$$ $program $*" >"${0%/*}/requests"
read -r status text <&3
rm "$reply"
[ "$status" = 0 ] || exec >&2
printf %b "$text"
exit "$status"`

// relay installs the forwarder in $bin, prints its requests, and reads replies.
const relay = `set -e
mkdir -p "$bin"; cd "$bin"
cat >qm <<'SCRIPT'
` + forwarder + `
SCRIPT
chmod +x qm
for program in mkdir rmdir touch; do ln -sf qm $program; done
rm -f requests; mkfifo requests; exec 3<>requests
cat <&3 &
echo ready
while read -r id reply; do printf '%s\n' "$reply" 1<>"reply.$id"; done
kill $!`

// serveCommands answers a host's forwarded commands until the host is closed.
func (h *Hosts) serveCommands(ctx context.Context, m *machine, answer Commands) error {
	session, err := m.session()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = session.Close() })()
	bin := map[Kind]string{Dir: "bin", LVMThin: "/usr/local/bin"}[h.kind]
	replies, inErr := session.StdinPipe()
	stdout, outErr := session.StdoutPipe()
	if err := errors.Join(inErr, outErr, session.Start("bin="+bin+"\n"+relay)); err != nil {
		return err
	}
	requests := bufio.NewScanner(stdout)
	if !requests.Scan() {
		return fmt.Errorf("installing qm: %w", session.Wait())
	}
	var replying sync.Mutex
	go func() {
		for requests.Scan() {
			id, command, _ := strings.Cut(requests.Text(), " ")
			go func() {
				status := 0
				text, err := answer(m.name, strings.Fields(command)...)
				if err != nil {
					status, text = 255, err.Error()+"\n"
				}
				replying.Lock()
				defer replying.Unlock()
				fmt.Fprintln(replies, id, status, strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(text))
			}()
		}
	}()
	return nil
}
