# Test beds for other systems and versions, kept in the user's cache folder. To be sourced by bash, as root on Debian.
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/spillway
mkdir -p "$cache"

once() { # once FOLDER COMMAND...: makes the folder with the command, unless that has succeeded before
  local folder=$1
  shift
  [ ! -e "$folder/.complete" ] || return 0
  echo "Setting up $folder" >&2
  rm -rf "$folder"
  mkdir -p "$folder"
  "$@" >&2
  touch "$folder/.complete"
}

inside() { # inside SYSTEM COMMAND...: runs it in that Debian system, in this folder. Nothing that it starts outlives it.
  unshare --mount --pid --fork --kill-child bash -euc '
    mount --rbind "$0" "$0"
    mount -t proc proc "$0/proc"
    for shared in /dev /sys "$1" "$2"; do mkdir -p "$0$shared"; mount --rbind "$shared" "$0$shared"; done
    chroot "$0" env -C "$2" PATH=/usr/sbin:/usr/bin "${@:3}"' "$1" "$cache" "$PWD" "${@:2}"
}

debian() { # debian SUITE FOLDER SCRIPT: a small Debian system, in which the script has run
  [ "$(id -u)" = 0 ] || { echo 'Making a test bed needs root.'; exit 1; }
  command -v debootstrap || apt-get install -y -qq --no-install-recommends debootstrap
  debootstrap --variant=minbase "$1" "$2" http://deb.debian.org/debian sid >/dev/null
  cp /etc/hosts /etc/resolv.conf "$2/etc/"
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$2/usr/sbin/policy-rc.d" # Starts no service.
  inside "$2" DEBIAN_FRONTEND=noninteractive bash -euc "$3" >/dev/null
}

conda() { # conda NAME PLATFORM PACKAGE...
  CONDA_OVERRIDE_GLIBC=2.36 once "$cache/$1" conda_create "$@"
}

conda_create() {
  rmdir "$cache/$1"
  micromamba create -q -y -p "$cache/$1" --platform "$2" --override-channels -c conda-forge "${@:3}"
}

enter_copy() { # enter_copy OS CPU: goes to a fresh copy of the built checkout, with that system's packages
  local packages=$cache/packages-$1-$2-$(sha256sum <"$root/package-lock.json" | cut -c1-12)
  once "$packages" install_packages "$packages" "$1" "$2"
  copy=$(mktemp -d "$cache/copy-XXXXXX")
  trap 'rm -rf "$copy"' EXIT
  tar -C "$root" -c --exclude=./node_modules --exclude=./.git --exclude=./data . | tar -C "$copy" -x
  cp -al "$packages/node_modules" "$copy"
  cd "$copy"
}

install_packages() {
  cp "$root"/package{,-lock}.json "$1"
  npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --prefer-offline --os="$2" --cpu="$3" --libc=glibc
}
