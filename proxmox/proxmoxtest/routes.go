package proxmoxtest

import (
	"net/http"
	"strings"
)

type route struct {
	pattern string
	// params is for [call.checkParams].
	params string
	// allow is the check that Proxmox declares. The handler may make more.
	allow  func(*call) error
	handle func(*call) (any, error)
}

// anyOf asks for one of the privileges at a path, in which {name} is the request's.
func anyOf(path string, privileges ...string) func(*call) error {
	return func(c *call) error {
		at := path
		if before, name, ok := strings.Cut(path, "{"); ok {
			at = before + c.http.PathValue(strings.TrimSuffix(name, "}"))
		}
		return c.need(at, privileges...)
	}
}

func noRows(*call) (any, error) { return []object{}, nil }

func (s *Simulator) routes() *http.ServeMux {
	const (
		node    = "/nodes/{node}"
		vm      = node + "/qemu/{vmid}"
		store   = node + "/storage/{storage}"
		account = "/access/users/{userid}"
		update  = "options delete? digest? force? revert? skiplock?"
		wall    = vm + "/firewall"
		rule    = "action type comment? dest? dport? enable? iface? log? macro? proto? source? sport?"
	)
	onVM := func(privileges ...string) func(*call) error { return anyOf("/vms/{vmid}", privileges...) }
	onStorage := func(privileges ...string) func(*call) error { return anyOf("/storage/{storage}", privileges...) }
	var (
		audit     = anyOf("/", "Sys.Audit")
		seeStore  = onStorage("Datastore.Audit", "Datastore.AllocateSpace")
		modify    = anyOf("/", "Sys.Modify")
		editRoles = anyOf("/access", "Sys.Modify")
		configure = onVM("VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory",
			"VM.Config.Network", "VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit")
		askAgent = onVM("VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted")
	)
	if s.config.Version == 8 {
		askAgent = onVM("VM.Monitor")
	}

	mux := http.NewServeMux()
	for _, rt := range []route{
		{"GET /version", "", nil, s.getVersion},
		{"GET /cluster/status", "", audit, s.getClusterStatus},
		{"GET /cluster/resources", "type?", nil, s.listResources},
		{"GET /cluster/nextid", "vmid?", nil, s.getNextID},
		{"GET /cluster/ha/groups", "", audit, noRows},
		{"GET /cluster/ha/resources", "type?", audit, s.listHAResources},
		{"POST /cluster/ha/resources", "sid comment? failback? group? max_relocate? max_restart? state?", anyOf("/", "Sys.Console"), s.createHAResource},
		{"GET /cluster/ha/rules", "", audit, noRows},
		{"GET /cluster/replication", "", nil, noRows},
		{"GET /cluster/options", "", nil, s.getOptions},
		{"PUT /cluster/options", "registered-tags? user-tag-access? delete?", modify, s.putOptions},
		{"GET /cluster/backup", "", audit, s.listBackupJobs},
		{"POST /cluster/backup", "id schedule storage? enabled? all? exclude? vmid?", modify, s.putBackupJob},
		{"PUT /cluster/backup/{id}", "all? exclude? vmid?", modify, s.putBackupJob},
		{"DELETE /cluster/backup/{id}", "", modify, s.deleteBackupJob},
		{"GET /cluster/mapping/{kind}", "", nil, s.listMappings},
		{"POST /cluster/mapping/{kind}", "id map", anyOf("/mapping/{kind}", "Mapping.Modify"), s.createMapping},
		{"DELETE /cluster/mapping/{kind}/{id}", "", anyOf("/mapping/{kind}", "Mapping.Modify"), s.deleteMapping},
		{"POST /pools", "poolid", anyOf("/pool", "Pool.Allocate"), s.createPool},
		{"GET /pools", "", nil, s.listPools},
		{"PUT /pools", "poolid vms allow-move?", nil, s.addToPool},
		{"DELETE /pools", "poolid", anyOf("/pool", "Pool.Allocate"), s.deletePool},
		{"GET /nodes", "", nil, s.listHosts},
		{"GET " + node + "/version", "", nil, s.getVersion},
		{"GET " + node + "/status", "", anyOf(node, "Sys.Audit"), s.getHostStatus},
		{"GET " + node + "/network", "type?", nil, s.listBridges},
		{"GET " + node + "/lxc", "", nil, s.listGuests(true)},
		{"GET " + node + "/qemu", "full?", nil, s.listGuests(false)},

		{"POST " + node + "/qemu", "options vmid pool? start?", nil, s.createVM},
		{"DELETE " + vm, "purge? destroy-unreferenced-disks? skiplock?", onVM("VM.Allocate"), s.destroyVM},
		{"GET " + vm + "/config", "current?", onVM("VM.Audit"), s.getConfig},
		{"GET " + vm + "/pending", "", onVM("VM.Audit"), s.getPending},
		{"PUT " + vm + "/config", update, configure, s.putConfig},
		{"POST " + vm + "/config", update + " background_delay?", configure, s.putConfig},
		{"PUT " + vm + "/unlink", "idlist force?", onVM("VM.Config.Disk"), s.unlinkDisk},
		{"PUT " + vm + "/resize", "disk size digest? skiplock?", onVM("VM.Config.Disk"), s.resizeDisk},
		{"GET " + vm + "/status/current", "", onVM("VM.Audit"), s.getVMStatus},
		{"POST " + vm + "/status/start", "timeout? skiplock?", onVM("VM.PowerMgmt"), s.startVM},
		{"POST " + vm + "/status/suspend", "", onVM("VM.PowerMgmt"), s.suspendVM},
		{"POST " + vm + "/status/resume", "", onVM("VM.PowerMgmt"), s.resumeVM},
		{"POST " + vm + "/status/shutdown", "timeout? forceStop? keepActive? skiplock?", onVM("VM.PowerMgmt"), s.shutdownVM},
		{"POST " + vm + "/status/stop", "timeout? overrule-shutdown? keepActive? skiplock?", onVM("VM.PowerMgmt"), s.stopVM},
		{"GET " + vm + "/agent/network-get-interfaces", "", askAgent, s.getInterfaces},

		{"POST " + vm + "/migrate", "target online? with-local-disks?", onVM("VM.Migrate"), s.migrateVM},
		{"GET " + wall + "/options", "", onVM("VM.Audit"), s.onFirewall((*firewall).getOptions)},
		{"PUT " + wall + "/options", "dhcp? enable? ipfilter? log_level_in? log_level_out? macfilter? ndp? policy_in? policy_out? radv?",
			onVM("VM.Config.Network"), s.onFirewall((*firewall).putOptions)},
		{"GET " + wall + "/{list...}", "", onVM("VM.Audit"), s.onFirewall((*firewall).list)},
		{"POST " + wall + "/rules", rule, onVM("VM.Config.Network"), s.onFirewall((*firewall).addRule)},
		{"POST " + wall + "/{list...}", "name? cidr? comment? nomatch?", onVM("VM.Config.Network"), s.onFirewall((*firewall).add)},
		{"GET /storage", "type?", nil, s.listStorages},
		{"GET /storage/{storage}", "", onStorage("Datastore.Allocate"), func(c *call) (any, error) { return c.storage.settings(), nil }},
		{"GET " + node + "/storage", "content? enabled? storage?", nil, s.listHostStorages},
		{"GET " + node + "/disks/lvmthin", "", audit, s.listThinPools},
		{"GET " + store + "/status", "", seeStore, func(c *call) (any, error) { return s.storageStatus(c.host.Name, c.storage), nil }},
		{"GET " + store + "/content", "content? vmid?", seeStore, s.listContent},
		{"POST " + store + "/content", "vmid filename size format?", onStorage("Datastore.AllocateSpace"), s.allocateVolume},
		{"DELETE " + store + "/content/{volume...}", "delay?", onStorage("Datastore.Allocate"), s.deleteVolume},
		{"POST " + store + "/upload", "content filename checksum? checksum-algorithm?", onStorage("Datastore.AllocateTemplate"), s.uploadFile},
		{"POST " + store + "/download-url", "content filename url checksum? checksum-algorithm? verify-certificates?", allowDownload, s.downloadFile},

		{"GET " + node + "/tasks", "errors? limit? since? source? start? typefilter? vmid?", nil, s.listTasks},
		{"GET " + node + "/tasks/{upid}/status", "", nil, s.getTaskStatus},
		{"GET " + node + "/tasks/{upid}/log", "limit? start?", nil, s.getTaskLog},

		{"GET /access/permissions", "path? userid?", nil, s.getPermissions},
		{"GET /access/acl", "", nil, s.listACLs},
		{"PUT /access/acl", "path roles users? tokens? propagate? delete?", nil, s.putACL},
		{"GET /access/roles", "", nil, s.listRoles},
		{"POST /access/roles", "roleid privs?", editRoles, s.createRole},
		{"PUT /access/roles/{roleid}", "privs? append?", editRoles, s.updateRole},
		{"DELETE /access/roles/{roleid}", "", editRoles, s.deleteRole},
		{"GET /access/users", "", nil, s.listUsers},
		{"POST /access/users", "userid comment? enable? expire?", allowUsers, s.createUser},
		{"GET " + account, "", nil, s.getUser},
		{"DELETE " + account, "", allowUsers, s.deleteUser},
		{"GET " + account + "/token", "", allowTokens, s.listTokens},
		{"POST " + account + "/token/{tokenid}", "comment? expire? privsep?", allowTokens, s.createToken},
		{"DELETE " + account + "/token/{tokenid}", "", allowTokens, s.deleteToken},
	} {
		mux.HandleFunc(strings.Replace(rt.pattern, " ", " "+apiPrefix, 1), func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, rt) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, route{}) })
	return mux
}
