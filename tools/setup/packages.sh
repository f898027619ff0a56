# shellcheck shell=bash
# Functions for the other scripts: installing what a Debian or Ubuntu machine lacks.

die() {
  echo "error: $*" >&2
  exit 1
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -q "$@")
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo here, so run this as root: apt-get $*"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" >&2
}

update_package_lists() {
  # One unreachable source makes the update fail, though the others may have all that is needed.
  [[ ${lists_updated-} ]] || apt_get update || true
  lists_updated=yes
}

install_packages() {
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  update_package_lists
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# Keeps any of the packages that is already there, or else installs the first that the distribution has.
install_one_of() {
  local package
  for package; do
    is_installed "$package" && return
  done
  update_package_lists
  for package; do
    if [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]]; then
      install_packages "$package"
      return
    fi
  done
  die "this distribution has none of: $*"
}

install_build_packages() {
  command -v dpkg-query >/dev/null || die "this script is for Debian and Ubuntu; README.md lists what to install elsewhere"
  install_packages gcc libc6-dev make cmake pkg-config libprotobuf-c-dev protobuf-c-compiler \
    libxxhash-dev zlib1g-dev libzip-dev libpng-dev libjpeg-dev libexif-dev libjansson-dev libyaml-dev
  install_one_of llvm-{16..22}-dev
  install_one_of libhdf5-{103-1,103-1t64,310,320}
}

install_test_packages() {
  install_packages libcmocka-dev libonnx-testdata ocl-icd-libopencl1 pocl-opencl-icd python3-venv python3-dev
}

# Installs a requirements file into .venv, unless that same file is already installed there.
install_python_packages() {
  local record=.venv/installed-${1//\//-}
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  cmp -s "$1" "$record" && return
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement "$1"
  cp "$1" "$record"
}
