GO ?= go

# Helm brings in kustomize's Go plugins, which nothing here uses. Without them
# a program links in a fraction of the time, and is smaller.
export GOFLAGS := $(shell $(GO) env GOFLAGS) -tags=kustomize_disable_go_plugin_support

# The Proxmox API schemas, chart keys and packing instances are not ours to
# distribute. The tests that need them skip, and say so, where they are absent.
export KUBEPVE_DATA ?= $(patsubst %/pve-api-9.json,%,$(realpath ../shared/data/pve-api-9.json))

# Vet, the linter and the tests share these flags, and so their compiled packages.
RACE = GOFLAGS="$(GOFLAGS) -race -gcflags=all=-dwarf=false"

# Each of these keeps two cores busy, and emulated guests slow down under
# contention, so they are faster one after another than side by side.
HEAVY := $(addprefix github.com/kubepve/kubepve/,snapshot/storage snapshot cluster test/e2e)
# Without -e, one broken package would empty this list and so skip them all.
LIGHT = $(filter-out $(HEAVY),$(shell $(GO) list -e -find ./...))
TEST = $(RACE) KUBEPVE_REQUIRE_TOOLS=1 $(GO) test -vet=off -timeout 40m

.PHONY: help build generate tools demo test faults lint bench dist apidiff

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build kubectl-pve, kustomize-fn and the sandbox in bin/
	$(GO) build -o bin/ ./cmd/... ./examples/sandbox

generate: ## Rewrite schemas/, the references, and the host scripts' lists of variables
	$(GO) test -vet=off ./cmd/kubectl-pve/internal/schemagen ./cmd/kubectl-pve/internal/cli ./snapshot/storage/internal/script -run 'Current$$' -update

tools: ## Install the programs that the tests and the sandbox run, in .tools/
	@hack/tools.sh sandbox tests backups sops kopia
	@hack/storage-tools.sh

demo: build ## Bring up a cluster in the sandbox, spoil a volume, and get it back
	@hack/tools.sh sandbox
	@$(if $(filter lvmthin,$(STORAGE)),hack/storage-tools.sh)
	@hack/demo.sh

test: tools ## Run every test, with the race detector; a missing tool is a failure
	@$(TEST) -p 3 $(LIGHT); light=$$?; $(TEST) -p 1 $(HEAVY) && exit $$light

faults: tools ## Kill and fail restores at every step and command of every storage; takes long
	KUBEPVE_REQUIRE_TOOLS=1 $(GO) test -p 1 -timeout 2h ./snapshot ./snapshot/storage -all-faults

lint: tools ## Run go vet, golangci-lint and shellcheck
	$(RACE) $(GO) vet ./...
	$(RACE) .tools/bin/golangci-lint run
	.tools/bin/shellcheck .ci/run hack/*.sh

bench: tools ## Run the benchmarks, each beside its baseline
	KUBEPVE_REQUIRE_TOOLS=1 $(GO) test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 60m ./...

dist: ## Build release archives, checksums and a krew manifest in dist/
	@hack/dist.sh

apidiff: ## Compare the exported API with that of the commit BASE
	@hack/apidiff.sh $(or $(BASE),main)
