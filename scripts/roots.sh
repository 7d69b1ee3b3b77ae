# shellcheck shell=bash
# Bare Debian systems to install into, which takes root. Source common.sh first.

# shellcheck disable=SC2154
roots=$cache/roots

# fresh_root CODENAME NAME: makes $roots/NAME, which has nothing but Debian's base and this machine's resolver.
fresh_root() {
  ((EUID == 0)) || die "only root can make a Debian system to test in"
  need_packages debootstrap
  if [[ ! -d $roots/$1 ]]; then
    say "Installing Debian $1 into $roots/$1"
    rm -rf "$roots/$1.new"
    mkdir -p "$roots"
    debootstrap --variant=minbase "$1" "$roots/$1.new" >/dev/null
    mv "$roots/$1.new" "$roots/$1"
  fi
  rm -rf "${roots:?}/$2"
  cp -a "$roots/$1" "$roots/$2"
  cp /etc/resolv.conf "$roots/$2/etc"
}

# lend_network NAME: a proxy's settings and certificates, without which a root behind one could install nothing.
lend_network() {
  local path
  for path in /etc/apt/apt.conf.d /etc/pip.conf /usr/local/share/ca-certificates; do
    [[ ! -e $path ]] || cp -a --parents "$path" "$roots/$1"
  done
}

# in_root NAME COMMAND...
in_root() {
  unshare --root "$roots/$1" --mount-proc env -i HOME=/root PATH=/usr/sbin:/usr/bin "${@:2}"
}
