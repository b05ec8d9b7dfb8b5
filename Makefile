PREFIX ?= /usr/local
SYSCONFDIR ?= /etc
CARGO ?= cargo
# The Debian release whose schedulers the tests use: bookworm, trixie or sid.
SUITE ?= trixie
export ROOTFS ?= $(CURDIR)/target/rootfs/$(SUITE)
# cargo finds its subcommands in PATH.
export PATH := $(PATH):$(CURDIR)/target/tools/bin

.PHONY: build install deb rpm rootfs demo test real-test lint campaign bench

build:
	scripts/setup.sh build
	$(CARGO) build --release --locked
	rm -rf target/share
	target/release/ccsync manuals target/share
	install -D -m 644 -t target/share/doc/ccsync README.md CHANGELOG.md LICENSE
	install -D -m 644 -t target/share/doc/ccsync/packaging packaging/alerts.yml
	install -D -m 644 -t target/share/doc/ccsync/docs docs/*.md docs/*.png

# `make && sudo make install` must not need Rust in root's PATH.
target/share:
	$(MAKE) build

install: | target/share
	scripts/install.sh "$(DESTDIR)" "$(PREFIX)" "$(SYSCONFDIR)"

target/tools/bin/%:
	command -v $* || $(CARGO) install --locked --debug --root target/tools $*

deb: build target/tools/bin/cargo-deb
	$(CARGO) deb --package ccsync --no-build

rpm: build target/tools/bin/cargo-generate-rpm
	$(CARGO) generate-rpm --package crates/ccsync --payload-compress gzip

rootfs:
	@[ "$$(id -u)" = 0 ] || { echo 'Real schedulers need root: sudo -E env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 77; }
	scripts/setup.sh test
	[ -d "$(ROOTFS)" ] || scripts/rootfs.sh $(SUITE) "$(ROOTFS)"

demo: rootfs
	$(CARGO) test --locked --quiet --test demo
	@echo; echo "The page with charts of use and waste is target/tmp/demo/report.html"

# The tests with real daemons mostly wait, so more of them run at once than there are cores.
test: rootfs
	$(CARGO) test --locked
	$(CARGO) test --locked --test daemons -- --test-threads=4 $(if $(filter bookworm,$(SUITE)),slurm_)

real-test: rootfs
	$(CARGO) test --locked --test programs --test daemons -- --ignored --test-threads=1

lint:
	scripts/setup.sh test
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --test '*' -- -D warnings
	shellcheck .ci/run packaging/debian/* scripts/*.sh crates/setup/src/cockpit_config/probe.sh tests/rigs/*.sh

campaign: rootfs
	$(CARGO) test --locked --test campaign

bench: rootfs
	$(CARGO) bench --locked --bench cost -- $(ONLY)
