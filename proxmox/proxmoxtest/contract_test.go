package proxmoxtest_test

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	pve "github.com/luthermonson/go-proxmox"

	"github.com/kubepve/kubepve/proxmox"
)

// contract is what kubepve relies on, and what any Proxmox must therefore do.
var contract = map[string]func(*site){
	"errors arrive in the status line":                        (*site).errorsOnTheWire,
	"values are rewritten, and changes stay pending":          (*site).rewritesAndPending,
	"a separated token has only what it and its user have":    (*site).separatedToken,
	"creating a VM needs each of its privileges":              (*site).privilegesToCreate,
	"lists hide what a token may not see":                     (*site).hiddenFromLists,
	"the dangerous options erase disks":                       (*site).dangerousOptions,
	"tags can be restricted":                                  (*site).restrictedTags,
	"a firewall can be copied":                                (*site).copiedFirewall,
	"deleting a VM drops its pool, ACLs, HA and backup entry": (*site).droppedWithAVM,
	"a device needs its mapping":                              (*site).mappedDevices,
	"the CSI driver's calls work under its privileges":        (*site).driverCalls,
	"go-proxmox's types read the replies":                     (*site).typedReplies,
}

const createVM = "POST /nodes/HOST/qemu vmid=VMID&name=NAME"

func (s *site) errorsOnTheWire() {
	s.do(createVM)
	s.expect(
		"GET /nodes/HOST/qemu/OTHER/config", "500 Configuration file 'nodes/HOST/qemu-server/OTHER.conf' does not exist",
		"GET /nodes/NAME/status", "500 hostname lookup 'NAME' failed",
		"GET /nothing", "501 Method 'GET /nothing' not implemented",
		"GET /version a=1", "501 Unexpected content",
		"GET /cluster/nextid?vmid=OTHER", `OTHER`,
		"GET /cluster/nextid?vmid=VMID", `"errors":{"vmid":"VM VMID already exists"}`,
		createVM, "VM VMID already exists",
		"GET VMPATH/config?current=true", "type check ('boolean') failed",
		"PUT VMPATH/config tags=a;b", `"b":"property is not defined in schema`,
		"PUT VMPATH/config args=-S", "500 only root can set 'args' config",
		"PUT VMPATH/config virtio0=STORAGE:1,ssd=1", "400 Parameter verification failed",
		"PUT VMPATH/config cores=2&digest=abc", "500 checksum mismatch (file change by other user?)",
		"PUT VMPATH/config cores=2&node=HOST&vmid=VMID", "200 OK",
		"PUT VMPATH/config cores=2&vmid=OTHER", "already defined in URI",
		"GET VMPATH/agent/network-get-interfaces", "500 No QEMU guest agent configured",
		"POST /access/roles roleid=NAME&privs=VM.Nothing", "invalid privilege 'VM.Nothing'",
		"POST /access/roles roleid=pveMine", "400",
	)
	says(s.T, s.as(must(proxmox.ParseToken(s.token)).ID()+"=wrong", "GET /version"), "401 ")
}

func (s *site) rewritesAndPending() {
	s.do(createVM+"&memory=512&cores=1&agent=1", "POST VMPATH/status/start", "PUT VMPATH/config cores=2&cpuunits=20000&tags=B%3Ba")
	s.expect(
		"GET VMPATH/config", `"cores":2`, "GET VMPATH/config?current=1", `"cores":1`,
		"GET VMPATH/config", `"memory":"512"`, "GET VMPATH/config", `"tags":"a;b"`, "GET VMPATH/config", `"cpuunits":10000`,
		"GET VMPATH/agent/network-get-interfaces", "500 QEMU guest agent is not running",
		"DELETE VMPATH", "500 VM VMID is running - destroy failed",
	)
	equal(s.T, must(s.VM(s.ctx, s.vm)).Pending, []proxmox.PendingChange{{Key: "cores", Value: "2"}})
	ok(s.T, errors.Join(s.StopVM(s.ctx, s.vm), s.StartVM(s.ctx, s.vm)))
	vm := must(s.VM(s.ctx, s.vm))
	equal(s.T, []int{vm.Cores, len(vm.Pending)}, []int{2, 0})
}

func (s *site) separatedToken() {
	user := must(proxmox.ParseToken(s.tokenWith(map[string]string{"/vms": "VM.Audit"}))).User()
	s.expect("POST /access/users/"+user+"/token/new", `"privsep":1`)
	equal(s.T, must(s.Privileges(s.ctx, user+"!new", "/vms/100")), nil)
	ok(s.T, s.Grant(s.ctx, proxmox.ACL{Path: "/vms", Role: "Administrator", Subject: user + "!new"}))
	equal(s.T, must(s.Privileges(s.ctx, user+"!new", "/vms/100")), []string{"VM.Audit"})

	expired := must(s.CreateToken(s.ctx, proxmox.TokenInfo{ID: user + "!old", Expires: time.Now().Add(-time.Minute)}))
	says(s.T, s.as(expired.ID()+"="+expired.Secret(), "GET /version"), "401 ")
}

func (s *site) privilegesToCreate() {
	iso := must(s.UploadISO(s.ctx, s.host, s.storage, s.name+".iso", make([]byte, 2048)))
	s.later("DELETE /nodes/HOST/storage/STORAGE/content/" + url.PathEscape(string(iso)))
	needed := strings.Fields(`VM.Allocate VM.Config.CPU VM.Config.Memory VM.Config.HWType VM.Config.Options
		VM.Config.Network SDN.Use Datastore.AllocateSpace`)
	create := createVM + "&cores=1&memory=512&scsihw=lsi&virtio0=STORAGE:1&ide2=" + string(iso) + ",media=cdrom&net0=virtio,bridge=vmbr0"
	for i, missing := range needed {
		fewer := strings.Join(slices.Delete(slices.Clone(needed), i, i+1), " ")
		says(s.T, "without "+missing+": "+s.as(s.tokenWith(map[string]string{"/": fewer}), create), "403 Permission check failed")
		s.remove(s.vm)
	}
	says(s.T, s.as(s.tokenWith(map[string]string{"/": strings.Join(needed, " ")}), create), "task: <nil>")
}

func (s *site) hiddenFromLists() {
	s.do(createVM+"&virtio0=STORAGE:1", "POST /nodes/HOST/qemu vmid=OTHER&virtio0=STORAGE:1")
	client := s.clientWith(map[string]string{"/vms/VMID": "VM.Audit VM.Config.Disk", "/storage/STORAGE": "Datastore.Audit"})
	equal(s.T, []int{
		len(must(client.Guests(s.ctx))), len(must(client.HostGuests(s.ctx, s.host))), len(must(client.Storages(s.ctx))),
		len(must(client.Volumes(s.ctx, s.host, s.storage, proxmox.ContentImages))), len(must(client.Bridges(s.ctx, s.host))),
		int(must(client.Hosts(s.ctx))[0].Memory),
	}, []int{1, 1, 1, 1, 0, 0})
	_, err := client.VM(s.ctx, proxmox.VMRef{Host: s.host, VMID: s.vm.VMID + 1})
	equal(s.T, errors.Is(err, proxmox.ErrNotVisible), true)
}

func (s *site) dangerousOptions() {
	s.do(createVM+"&scsi0=STORAGE:1&net0=virtio,bridge=vmbr0", "POST /nodes/HOST/storage/STORAGE/content vmid=VMID&filename=vm-VMID-pvc-a.raw&size=1M",
		"PUT VMPATH/config ide0=none,media=cdrom")
	s.expect("GET VMPATH/config", "order=scsi0;net0;ide0")
	s.do("PUT VMPATH/config delete=scsi0", "PUT VMPATH/config delete=unused0")
	equal(s.T, s.disks(), []string{s.fill("vm-VMID-pvc-a.raw")})
	s.do("DELETE VMPATH?destroy-unreferenced-disks=1")
	equal(s.T, s.disks(), nil)
}

func (s *site) restrictedTags() {
	if rules := must(s.TagRules(s.ctx)); !rules.Free || len(rules.Registered) > 0 {
		s.Skip("the datacenter has rules of its own for tags")
	}
	s.later("PUT /cluster/options delete=user-tag-access,registered-tags")
	token := s.tokenWith(map[string]string{"/": "VM.Allocate VM.Audit VM.Config.Options Sys.Audit"})
	allows := func(tag string) bool { return must(s.As(must(proxmox.ParseToken(token))).TagRules(s.ctx)).Allows(tag) }
	s.do("PUT /cluster/options registered-tags=closed")
	equal(s.T, []bool{allows("closed"), allows("any")}, []bool{false, true})
	s.do("PUT /cluster/options user-tag-access=user-allow=list,user-allow-list=open")
	equal(s.T, []bool{allows("open"), allows("any")}, []bool{true, false})

	equal(s.T, strings.Contains(s.as(token, createVM+"&tags=open"), "Sys.Modify for modifying tag 'HASH("), s.version.Major*100+s.version.Minor >= 902)
	s.remove(s.vm)
	says(s.T, s.as(token, createVM), "task: <nil>")
	says(s.T, s.as(token, "PUT VMPATH/config tags=open"), "200 OK")
	equal(s.T, must(s.VM(s.ctx, s.vm)).Tags, []string{"open"})
	says(s.T, s.as(token, "POST VMPATH/config tags=any"), "Sys.Modify for modifying tag '")
}

func (s *site) copiedFirewall() {
	s.do(createVM, "POST /nodes/HOST/qemu vmid=OTHER")
	equal(s.T, must(s.Firewall(s.ctx, s.vm)).IsZero(), true)
	s.do("PUT VMPATH/firewall/options enable=1&policy_in=REJECT", "POST VMPATH/firewall/aliases name=office&cidr=192.0.2.0/24",
		"POST VMPATH/firewall/ipset name=admins", "POST VMPATH/firewall/ipset/admins cidr=198.51.100.7",
		"POST VMPATH/firewall/rules type=in&action=DROP&source=office", "POST VMPATH/firewall/rules type=in&action=ACCEPT&proto=tcp&dport=6443&source=%2Badmins&enable=1&comment=api")
	want, other := must(s.Firewall(s.ctx, s.vm)), proxmox.VMRef{Host: s.host, VMID: s.vm.VMID + 1}
	equal(s.T, []string{want.Rules[0]["dport"], want.Rules[1]["enable"], want.IPSets["admins"][0]["cidr"], want.Aliases[0]["name"]}, []string{"6443", "0", "198.51.100.7", "office"})
	client := s.clientWith(map[string]string{"/vms": "VM.Audit VM.Config.Network"})
	ok(s.T, errors.Join(client.CopyFirewall(s.ctx, other, want), client.CopyFirewall(s.ctx, other, want)))
	equal(s.T, must(s.Firewall(s.ctx, other)), want)
}

func (s *site) droppedWithAVM() {
	// Last of all, once the pool is empty.
	s.Cleanup(func() { s.remove(s.vm); s.as(s.token, "DELETE /pools?poolid=NAME") })
	s.later("DELETE /cluster/backup/NAME")
	s.later("DELETE /cluster/backup/NAME-all")
	s.do("POST /pools poolid=NAME", createVM+"&pool=NAME", "POST /nodes/HOST/qemu vmid=OTHER", "POST VMPATH/firewall/rules type=in&action=DROP",
		"POST /cluster/backup id=NAME&schedule=yearly&enabled=0&vmid=OTHER", "POST /cluster/backup id=NAME-all&schedule=yearly&enabled=0&all=1&exclude=OTHER")
	job := func(id string) proxmox.BackupJob {
		jobs := must(s.BackupJobs(s.ctx))
		return jobs[slices.IndexFunc(jobs, func(j proxmox.BackupJob) bool { return j.ID == id })]
	}
	ok(s.T, errors.Join(s.AddToBackupJob(s.ctx, s.name, s.vm.VMID), s.AddToBackupJob(s.ctx, s.name+"-all", s.vm.VMID)))
	equal(s.T, []int{len(job(s.name).Included), len(job(s.name + "-all").Excluded)}, []int{2, 2})

	blind := s.clientWith(map[string]string{"/": "VM.Audit"})
	_, listed := must(blind.Permissions(s.ctx, ""))[s.fill("/vms/VMID")]
	equal(s.T, []any{must(s.FindGuest(s.ctx, s.vm.VMID)).Pool, must(blind.FindGuest(s.ctx, s.vm.VMID)).Pool, listed}, []any{s.name, "", true})
	s.tokenWith(map[string]string{"/vms/VMID": "VM.Console"})
	entry := proxmox.Properties{"state": "stopped", "max_restart": "3"}
	ok(s.T, s.AddHAResource(s.ctx, s.vm.VMID, entry))
	read := must(s.HAResource(s.ctx, s.vm.VMID))
	equal(s.T, []any{read["max_restart"], must(s.HAManaged(s.ctx, s.vm))}, []any{"3", true})
	s.expect("DELETE VMPATH", "used in HA resources", "POST VMPATH/status/stop overrule-shutdown=1", "Not applicable for HA resources")
	equal(s.T, must(s.ReplicationJobs(s.ctx, s.vm.VMID)), nil)

	ok(s.T, s.DeleteVM(s.ctx, s.vm))
	s.do(createVM)
	hasACL := slices.ContainsFunc(must(s.ACLs(s.ctx)), func(acl proxmox.ACL) bool { return acl.Path == s.fill("/vms/VMID") })
	equal(s.T, []any{must(s.FindGuest(s.ctx, s.vm.VMID)).Pool, hasACL, must(s.HAManaged(s.ctx, s.vm)), must(s.Firewall(s.ctx, s.vm)).IsZero(), job(s.name).Included},
		[]any{"", false, false, true, []int{s.vm.VMID + 1}})
	// What was read is what Proxmox takes back.
	ok(s.T, s.AddHAResource(s.ctx, s.vm.VMID, read))
}

func (s *site) mappedDevices() {
	s.later("DELETE /cluster/mapping/pci/NAME")
	s.do(createVM, "POST /cluster/mapping/pci id=NAME&map=node=HOST,path=0000:01:00.0,id=1234:5678")
	user := s.tokenWith(map[string]string{"/vms": "VM.Config.HWType", "/mapping/pci/NAME": "Mapping.Use"})
	equal(s.T, must(s.As(must(proxmox.ParseToken(user))).Mappings(s.ctx, "pci")), []proxmox.Mapping{{Kind: "pci", Name: s.name, Hosts: []string{s.host}, Paths: []string{"0000:01:00.0"}}})
	says(s.T, s.as(user, "PUT VMPATH/config hostpci0=mapping=other"), "403 Permission check failed (/mapping/pci/other, Mapping.Use)")
	says(s.T, s.as(user, "PUT VMPATH/config hostpci0=mapping=NAME"), "200 OK")
	// That there is no such mapping shows only when the VM starts.
	s.do("PUT VMPATH/config hostpci0=mapping=other")
	s.expect("POST VMPATH/status/start", "mapping not found for 'other'")
}

// The driver is built on go-proxmox's own types, and so is this clause.
func (s *site) driverCalls() {
	s.do(createVM + "&scsihw=virtio-scsi-pci")
	driver := s.typed(s.tokenWith(map[string]string{"/": "VM.Audit VM.Config.Disk Datastore.Allocate Datastore.AllocateSpace Datastore.Audit"}))
	wait := func(task *pve.Task, err error) {
		s.Helper()
		if ok(s.T, err); task != nil {
			ok(s.T, s.Wait(s.ctx, proxmox.TaskID(task.UPID)))
		}
	}
	var volume string
	ok(s.T, driver.Post(s.ctx, s.fill("/nodes/HOST/storage/STORAGE/content"),
		map[string]any{"node": s.host, "storage": s.storage, "vmid": s.vm.VMID + 1, "filename": s.fill("vm-OTHER-pvc-a.raw"), "size": "16M"}, &volume))
	s.later("DELETE /nodes/HOST/storage/STORAGE/content/" + url.PathEscape(volume))
	vm := must(driver.NodeRef(s.host).VirtualMachine(s.ctx, s.vm.VMID))
	wait(vm.Config(s.ctx, pve.VirtualMachineOption{Name: "scsi1", Value: volume + ",wwn=0x5056432d49443031,backup=0"}))
	wait(vm.ResizeDisk(s.ctx, "scsi1", "+16M"))
	equal(s.T, must(s.VM(s.ctx, s.vm)).Options["scsi1"], volume+",backup=0,size=32M,wwn=0x5056432d49443031")
	wait(vm.UnlinkDisk(s.ctx, "scsi1", false))
	equal(s.T, []any{len(must(s.VM(s.ctx, s.vm)).Disks), s.disks()}, []any{0, []string{s.fill("vm-OTHER-pvc-a.raw")}})
}

func (s *site) typedReplies() {
	ctx, client := s.ctx, s.typed(s.token)
	node, cluster := must(client.Node(ctx, s.host)), must(client.Cluster(ctx))
	equal(s.T, []any{must(client.Version(ctx)).Version, must(client.Nodes(ctx))[0].Status, node.CPUInfo.CPUs > 0}, []any{s.version.Full, "online", true})
	run := func(task *pve.Task, err error) {
		s.Helper()
		ok(s.T, err)
		ok(s.T, task.Wait(ctx, 10*time.Millisecond, time.Minute))
		equal(s.T, task.ExitStatus, "OK")
	}
	run(node.NewVirtualMachine(ctx, s.vm.VMID, pve.VirtualMachineOption{Name: "name", Value: s.name}, pve.VirtualMachineOption{Name: "memory", Value: 512},
		pve.VirtualMachineOption{Name: "cores", Value: 2}, pve.VirtualMachineOption{Name: "virtio0", Value: s.storage + ":1"}))
	vm := must(node.VirtualMachine(ctx, s.vm.VMID))
	run(vm.Start(ctx))
	ok(s.T, vm.Ping(ctx))
	equal(s.T, []any{vm.Name, vm.IsRunning(), vm.CPUs, vm.MaxMem}, []any{s.name, true, 2, uint64(512 << 20)})

	storage := node.StorageRef(s.storage)
	ok(s.T, storage.Ping(ctx))
	equal(s.T, []bool{
		slices.ContainsFunc(must(node.VirtualMachines(ctx)), func(v *pve.VirtualMachine) bool { return v.Name == s.name }),
		slices.ContainsFunc(must(cluster.Resources(ctx, "vm")), func(r *pve.ClusterResource) bool { return r.ID == s.fill("qemu/VMID") }),
		slices.ContainsFunc(must(storage.GetContent(ctx)), func(c *pve.StorageContent) bool {
			return c.Size == gib && strings.Contains(c.Volid, s.fill("vm-VMID-"))
		}),
		slices.ContainsFunc(must(node.Networks(ctx)), func(n *pve.NodeNetwork) bool { return n.Iface == "vmbr0" }),
		slices.ContainsFunc(must(client.Roles(ctx)), func(r *pve.Role) bool { return r.RoleID == "Administrator" }),
		slices.ContainsFunc(must(client.Users(ctx)), func(u *pve.User) bool { return u.UserID == "root@pam" }),
		storage.Total > 0, len(must(client.Permissions(ctx, nil))["/"]) > 0,
	}, slices.Repeat([]bool{true}, 8))
	run(vm.Stop(ctx))
	run(vm.Delete(ctx, nil))
	equal(s.T, s.disks(), nil)
}
