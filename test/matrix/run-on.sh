#!/usr/bin/env bash
# run-on.sh TARGET ARGUMENTS...: runs Vitest with those arguments on another runtime, server or design.
set -euo pipefail
source "$(dirname "$0")/beds.sh"
target=$1
shift
vitest=(node_modules/vitest/vitest.mjs run --maxWorkers=1 "$@")
cpu=$(node -p process.arch)
export NO_COLOR=1

# Debian's next release has Node 24, the later servers, and a qemu that can run Node.
forky=$cache/debian-forky
need_forky() {
  once "$forky" debian forky "$forky" \
    'apt-get install -y -qq --no-install-recommends nodejs qemu-user redis-server valkey-server rabbitmq-server'
}

from_npm() { # from_npm NAME PACKAGE: a runtime, as its makers publish it
  once "$cache/$1" bash -c 'cd "$0" && tar -xzf "$(npm pack --silent "$1")" && rm ./*.tgz' "$cache/$1" "$2"
}

on_x64_node() {
  local prefix=$cache/node-$1-linux-64
  conda "node-$1-linux-64" linux-64 "nodejs=$1" sysroot_linux-64=2.34
  enter_copy linux x64
  if [ "$cpu" = x64 ]; then
    PATH=$prefix/bin:$PATH node "${vitest[@]}"
    return
  fi
  need_forky
  # In a namespace of its own, the kernel starts every x64 program through qemu, and so each child process too.
  export SLOWNESS=6 QEMU_LD_PREFIX=$prefix/x86_64-conda-linux-gnu/sysroot QEMU_CPU=max
  unshare --user --map-root-user --mount bash -euc '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    echo ":x64:M:18:\x3e\x00::$0:F" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' "$forky/usr/bin/qemu-x86_64" "$prefix/bin/node" "${vitest[@]}"
}

in_forky() {
  need_forky
  enter_copy linux "$cpu"
  mkdir programs
  [ $# = 0 ] || ln -s "$1" programs/redis-server
  inside "$forky" PATH="$PWD/programs:/usr/sbin:/usr/bin" node "${vitest[@]}"
}

case $target in
node-22) on_x64_node 22.22.3 ;;
node-26) on_x64_node 26.10.0 ;;
node-24 | redis-8 | rabbitmq-4) in_forky ;;
valkey) in_forky /usr/bin/valkey-server ;;
bun)
  from_npm bun "@oven/bun-linux-${cpu/arm64/aarch64}@1.5.0"
  enter_copy linux "$cpu"
  BUN_ENABLE_CRASH_REPORTING=0 "$cache/bun/package/bin/bun" --bun "${vitest[@]}"
  ;;
deno)
  from_npm deno "@deno/linux-$cpu-glibc@2.9.10"
  enter_copy linux "$cpu"
  DENO_NO_UPDATE_CHECK=1 "$cache/deno/package/deno" run -A "${vitest[@]}"
  ;;
macos-design)
  enter_copy linux "$cpu"
  grep -rlE "isLinux = process.platform === .linux." dist | xargs sed -i -E "s/(isLinux = process.platform === .linux.)/\1 \&\& false/"
  node "${vitest[@]}"
  ;;
*)
  echo "There is no target $target." >&2
  exit 2
  ;;
esac
