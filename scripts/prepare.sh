# shellcheck shell=bash
# Sourced by the scripts beside it: installs what a fresh Debian or Ubuntu machine lacks.

die() {
  printf '%s\n' "$@" >&2
  exit 1
}

as_root() {
  if [ "$EUID" = 0 ]; then "$@"; else sudo "$@"; fi
}

can_install() {
  command -v apt-get >/dev/null && { [ "$EUID" = 0 ] || command -v sudo >/dev/null; }
}

update_package_lists() {
  [ -n "${has_package_lists:-}" ] || as_root apt-get update -qq
  has_package_lists=yes
}

need_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null || { echo "This is not Debian or Ubuntu; make sure that it has: $*" >&2; return; }
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  can_install || die "As root, run: apt-get install ${missing[*]}"
  echo "Installing ${missing[*]}"
  update_package_lists
  # The tests start their own sshd and Slurm, so the packages' services stay off.
  local policy=/usr/sbin/policy-rc.d status=0
  if [ -e $policy ]; then policy=; else printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin $policy; fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    status=$?
  [ -z "$policy" ] || as_root rm "$policy"
  [ $status = 0 ] || die "Could not install: ${missing[*]}"
}

need_test_packages() {
  need_packages ca-certificates gcc libc6-dev make cmake pkg-config git python3 python3-venv shellcheck unzip jq xz-utils patchelf \
    iproute2 util-linux e2fsprogs mount hostname procps tmux hwloc-nox elfutils gdb strace valgrind bubblewrap mandoc zsh \
    mpich libmpich-dev openmpi-bin libopenmpi-dev libpmi2-0-dev \
    hpcc netpipe-mpich2 netpipe-openmpi lammps gromacs scalapack-mpi-test \
    openssh-client openssh-server slurmctld slurmd slurm-client slurmdbd mariadb-server munge \
    gridengine-master gridengine-exec gridengine-client
}

oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

is_new_enough() {
  [[ $1 =~ ^[0-9] ]] && printf '%s\n' "$oldest_rust" "$1" | sort --check=quiet --version-sort
}

has_rust() {
  is_new_enough "$(cargo --version 2>/dev/null | cut -d' ' -f2)"
}

offered_version() {
  apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p'
}

need_rust() {
  PATH=$PATH:$HOME/.cargo/bin
  has_rust && return
  if ! command -v rustup >/dev/null && can_install; then
    update_package_lists
    if is_new_enough "$(offered_version cargo)"; then
      need_packages cargo rustfmt rust-clippy
    elif is_new_enough "$(offered_version cargo-web)"; then
      need_packages cargo-web rustfmt-web rust-web-clippy
    elif [ -n "$(offered_version rustup)" ]; then
      need_packages rustup
    fi
  fi
  if command -v rustup >/dev/null && rustup toolchain install stable; then export RUSTUP_TOOLCHAIN=stable; fi
  hash -r
  has_rust || die "muster needs Rust $oldest_rust or newer. Install it from https://rustup.rs, then run this again."
}

# Programs from PyPI go into an environment of their own, in the folder $python_tools.
need_python_tools() {
  local tool
  python_tools=${CARGO_TARGET_DIR:-target}/python-tools/bin
  need_packages python3 python3-venv
  [ -x "$python_tools/pip" ] || python3 -m venv "${python_tools%/bin}"
  for tool; do
    [ -x "$python_tools/$tool" ] || "$python_tools/pip" install --quiet --disable-pip-version-check "$tool"
  done
}

# need_slurm SUITE FOLDER: unpacks the Slurm of another Debian suite, for the test bed.
need_slurm() {
  [ ! -e "$2/.unpacked" ] || return 0
  echo "Unpacking the Slurm of Debian's $1 into $2"
  update_package_lists
  as_root tests/bed/get-slurm "$1" "$2" >/dev/null
  as_root touch "$2/.unpacked"
}

# need_first_release FILE is false if the checkout has no history to build that release from.
need_first_release() {
  [ ! -x "$1" ] || return 0
  echo "Building the first release into $1"
  local built status=0
  built=$(mktemp)
  tests/bed/get-first-release "$built" || status=$?
  [ "$status" != 0 ] || as_root install -D "$built" "$1" || status=$?
  rm -f "$built"
  case $status in
    0) ;;
    3) echo "The history lacks the first release, so the test that stops its pool is left out." && return 1 ;;
    *) die "The first release could not be built." ;;
  esac
}
