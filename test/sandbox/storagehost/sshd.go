package storagehost

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/kubepve/kubepve/test/tools"
)

// dirPath is the path of the directory storage. Proxmox has one path for all
// hosts, and these hosts share a file system, so it leads through the working
// directory: every session starts in its own host's home.
// Resolve it before handing it to a program that changes directory.
const dirPath = "/proc/self/cwd/storage"

const sshdUser = "proxmox"

// startSSHD runs OpenSSH as the present user, under an account that exists
// only in a private passwd file, so that nothing of the user's is read.
func startSSHD(ctx context.Context, dir string, port int, client ssh.PublicKey) (*process, endpoint, error) {
	sshd, err := tools.File("sandbox/bin/sshd")
	if err != nil {
		return nil, endpoint{}, err
	}
	accounts, err := tools.File("sandbox/lib/libnss_wrapper.so")
	if err != nil {
		return nil, endpoint{}, err
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	hostKey, err := newKey(in("host_key"))
	if err != nil {
		return nil, endpoint{}, err
	}

	directories := []string{in("storage/images")}
	if os.Getuid() == 0 {
		// As root, sshd confines its network side to this fixed directory.
		directories = append(directories, "/var/empty")
	}
	for _, path := range directories {
		if err := os.MkdirAll(path, 0o755); err != nil {
			return nil, endpoint{}, err
		}
	}
	for name, content := range map[string]string{
		"authorized_keys": keyLine(client) + "\n",
		"passwd": fmt.Sprintf("%s:*:%d:%d::%s:/bin/sh\nsshd:*:65534:65534::/var/empty:/bin/false\n",
			sshdUser, os.Getuid(), os.Getgid(), dir),
		"group": fmt.Sprintf("%s:x:%d:\n", sshdUser, os.Getgid()),
		"sshd_config": fmt.Sprintf(`ListenAddress %s:%d
HostKey "%s"
AuthorizedKeysFile authorized_keys
AuthenticationMethods publickey
PermitOpen %[1]s:*
StrictModes no
PidFile none
MaxSessions 1000
MaxStartups 100
PerSourcePenalties no
Subsystem sftp internal-sftp
SetEnv "PATH=%[5]s:%[4]s:/usr/bin:/bin"
`, loopback, port, in("host_key"), filepath.Join(sshd, "../../../bin"), in("bin")),
	} {
		if err := os.WriteFile(in(name), []byte(content), 0o600); err != nil {
			return nil, endpoint{}, err
		}
	}

	cmd := exec.Command(sshd, "-D", "-e", "-f", in("sshd_config"))
	cmd.Env = []string{
		"PATH=/usr/bin:/bin", "LD_PRELOAD=" + accounts,
		"NSS_WRAPPER_PASSWD=" + in("passwd"), "NSS_WRAPPER_GROUP=" + in("group"),
	}
	server, err := startProcess(cmd, in("sshd.log"))
	if err != nil {
		return nil, endpoint{}, err
	}
	if _, err := server.await(ctx, "Server listening on"); err != nil {
		return nil, endpoint{}, err
	}
	return server, endpoint{Port: port, User: sshdUser, HostKey: keyLine(hostKey.PublicKey())}, nil
}
