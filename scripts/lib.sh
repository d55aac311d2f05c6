# shellcheck shell=bash
# What the scripts share. Each function keeps what is there already, and none starts a service.

# The tests look here too.
tools=${KEYTAMER_TOOLS:-$HOME/.cache/keytamer}

say() { echo "$*" >&2; }
have() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# need PROGRAM ADVICE ends the script unless PROGRAM is on PATH.
need() {
  have "$1" && return
  say "$1 is not on PATH; $2"
  exit 1
}

# apt_get ARGUMENT... runs a quiet apt-get, with fresh package lists.
apt_get() {
  need apt-get "the tests' programs are installed only on Debian; without them, make test skips the tests that need them"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300)
  if [ -z "${KEYTAMER_APT_UPDATED:-}" ]; then
    as_root "${apt[@]}" update
    export KEYTAMER_APT_UPDATED=1
  fi
  as_root "${apt[@]}" "$@" >/dev/null
}

# apt_install PACKAGE... installs Debian packages.
apt_install() {
  say "installing $*"
  apt_get --no-install-recommends install "$@"
}

# apt_unpack FOLDER PACKAGE unpacks into $tools/FOLDER a Debian package that would start a service if it were installed.
apt_unpack() (
  say "unpacking $2 in $tools/$1"
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || return
  apt_get -o APT::Sandbox::User=root download "$2"
  rm -rf "${tools:?}/$1"
  mkdir -p "$tools/$1"
  dpkg-deb -x ./*.deb "$tools/$1"
  ln -s usr/bin "$tools/$1/bin"
)

# conda_install FOLDER PROGRAM PACKAGE=VERSION provides $tools/FOLDER/bin/PROGRAM from conda-forge.
conda_install() {
  [ -x "$tools/$1/bin/$2" ] && return
  need micromamba "it installs $3 from conda-forge. Get it (https://mamba.readthedocs.io) and run this again"
  say "installing $3 in $tools/$1"
  micromamba create -q -y -p "$tools/$1" --override-channels -c conda-forge "$3" >/dev/null
}

# use_tool NAME puts the project's version of a development tool on PATH.
# Without micromamba, whatever version is on PATH will do.
use_tool() {
  local version
  case $1 in
    actionlint) version=1.7.12 ;;
    golangci-lint) version=2.12.2 ;;
    goreleaser) version=2.11.2 ;;
    shellcheck) version=0.11.0 ;;
    *) say "$1 is not among the tools in scripts/lib.sh" && exit 2 ;;
  esac
  if have micromamba || ! have "$1"; then conda_install "$1-$version" "$1" "$1=$version"; fi
  PATH=$tools/$1-$version/bin:$PATH
}
