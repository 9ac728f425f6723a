#!/usr/bin/env bash
# Runs tests on Node for Windows x64, under Debian's Wine. Arguments go to Vitest.
set -euo pipefail
source "$(dirname "$0")/../matrix/beds.sh"

# Wine for arm64 crashes Node, so an Arm machine emulates Wine for x64. The native libwine brings the libraries it calls.
emulator=$([ "$(uname -m)" = x86_64 ] || echo box64)
once "$cache/wine" debian trixie "$cache/wine" "
  dpkg --add-architecture amd64
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends $emulator libwine
  cd /tmp
  apt-get download -qq wine64:amd64 libwine:amd64 libz-mingw-w64 libgcc-s1:amd64 libunwind8:amd64
  for package in *.deb; do dpkg -x \$package /; done
  dpkg -e libwine_*.deb control
  sh control/postinst configure
  rm -r *.deb control"
conda node-22.22.2-win-64 win-64 nodejs=22.22.2

enter_copy win32 x64
# An emulated engine takes seconds to start, so the limits on a takeover and on an exit are stretched.
sed -i -E 's/^(const (FROZEN_MS|SUCCESSION_MAX_MS) = )[0-9]+/\120000/' dist/ipc/{watchdog,reconnector}.js
sed -i -E 's/^(const EXIT_GRACE_MS = )[0-9]+/\18000/' dist/ownership/launcher.js
node test/windows/fit-lmdb-to-wine.mjs "$root"

SERVER_CRASHED=75

under_wine() { # under_wine ARGUMENTS...: runs Vitest, and adds what it says to `output`
  inside "$cache/wine" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/bin XDG_RUNTIME_DIR=/tmp NO_COLOR=1 UNDER_WINE=1 SLOWNESS=4 \
    BOX64_LOG=0 BOX64_NOBANNER=1 WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=' \
    WINESERVER=/usr/lib/wine/wineserver64 SERVER_CRASHED=$SERVER_CRASHED bash -c '
      wine() { $0 /usr/lib/wine/"$@"; }
      mkdir -p ~/.wine
      wine wineserver64 -p
      # Windows counts its starts here, and Wine does not.
      wine wine64 reg add "HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters" \
        /v BootId /t REG_DWORD /d 1 /f >/dev/null 2>&1
      wine wine64 "$@" >>output 2>&1 </dev/null &
      { wine wineserver64 -w; exit "$SERVER_CRASHED"; } &
      wait -n
      status=$?
      wine wineserver64 -k
      exit $status' "${emulator:-env}" "$cache/node-22.22.2-win-64/node.exe" \
    node_modules/vitest/vitest.mjs run --maxWorkers="$(nproc)" "$@"
}

# Wine's server can crash under emulation, and the tests would then hang. They go on with the files that had not passed.
run_all() {
  local status passed
  for _ in 1 2 3 4; do
    mapfile -t passed < <(sed -nE 's/^ ✓ (test\S+) \([0-9]+ test.*/--exclude=\1/p' output)
    under_wine "$@" "${passed[@]}" && status=0 || status=$?
    [ "$status" = $SERVER_CRASHED ] || break
    echo "Wine's server has crashed." >>output
  done
  return "$status"
}

[ $# -gt 0 ] || set -- test/{ring,client,jobs,process,cli,demo,platform,windows}/
# Node cannot use a Linux pipe or terminal through Wine, so its output goes by way of a file.
: >output
run_all "$@" &
tail -n +1 -f -s 0.2 --pid=$! output
wait $!
