# The Debian release whose schedulers the tests use: bookworm, trixie or sid.
SUITE ?= trixie
export ROOTFS ?= $(CURDIR)/target/rootfs/$(SUITE)
CARGO ?= cargo

.PHONY: build rootfs demo test lint

build:
	scripts/setup.sh build
	$(CARGO) build --release --locked

rootfs:
	@[ "$$(id -u)" = 0 ] || { echo 'Real schedulers need root: sudo -E env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 77; }
	scripts/setup.sh test
	[ -d "$(ROOTFS)" ] || scripts/rootfs.sh $(SUITE) "$(ROOTFS)"

demo: rootfs
	$(CARGO) test --locked --quiet --test demo

# The tests with real daemons mostly wait, so more of them run at once than there are cores.
test: rootfs
	$(CARGO) test --locked
	$(CARGO) test --locked --test daemons -- --test-threads=3

lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --test '*' -- -D warnings
	shellcheck .ci/run $$(git ls-files '*.sh')
