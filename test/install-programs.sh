#!/usr/bin/env bash
# Installs the programs that the tests start, where they are missing. The tests run their own copies on free ports.
set -euo pipefail

missing=()
need() { # need PACKAGE CHECK...
  local package=$1
  shift
  "$@" >/dev/null 2>&1 || missing+=("$package")
}

go_without() { # Fails only in CI.
  echo "Tests will be skipped for want of $1" >&2
  [ -z "${CI:-}" ]
}

need redis-server command -v redis-server
need rabbitmq-server test -x /usr/lib/rabbitmq/bin/rabbitmq-server
need beanstalkd command -v beanstalkd
need memcached command -v memcached
need php-cli command -v php
need php-redis php -r 'exit(extension_loaded("redis") ? 0 : 1);'
need php-memcached php -r 'exit(extension_loaded("memcached") ? 0 : 1);'
need php-sqlite3 php -r 'exit(extension_loaded("pdo_sqlite") ? 0 : 1);'
need php-laravel-framework test -f /usr/share/php/Illuminate/autoload.php
need ruby-sidekiq command -v sidekiq
need python3-celery /usr/bin/python3 -c 'import celery'
need python3-redis /usr/bin/python3 -c 'import redis'
need php-amqplib test -f /usr/share/php/PhpAmqpLib/autoload.php
need postgresql compgen -G '/usr/lib/postgresql/*/bin/initdb'
need pgbouncer env PATH="$PATH:/usr/sbin" pgbouncer --version
need kcat command -v kcat
need php-mongodb php -r 'exit(extension_loaded("mongodb") ? 0 : 1);'
[ "$(uname -m)" = x86_64 ] || need qemu-user command -v qemu-x86_64
need openssl command -v openssl
need prometheus command -v promtool
need python3-prometheus-client /usr/bin/python3 -c 'import prometheus_client'
need curl command -v curl
need chromium command -v chromium
need strace command -v strace
need btrfs-progs env PATH="$PATH:/usr/sbin:/sbin" mkfs.btrfs --version

# Debian has neither MongoDB nor MinIO. conda-forge builds them for x64 only, so other machines emulate them.
from_conda_forge() { # from_conda_forge NAME FOLDER PROGRAM PACKAGE...
  local name=$1 folder=${XDG_CACHE_HOME:-$HOME/.cache}/spillway/$2 program=$3
  shift 3
  if [ -x "$folder/bin/$program" ] || ! command -v micromamba >/dev/null; then return; fi
  echo "Installing $name from conda-forge, for the tests, in $folder"
  rm -rf "$folder"
  CONDA_OVERRIDE_GLIBC=2.36 micromamba create -q -y -p "$folder" --platform linux-64 \
    --override-channels -c conda-forge "$@" || go_without "$name"
}
from_conda_forge MongoDB mongodb-8.0 mongod mongodb=8.0 sysroot_linux-64=2.28 # With its own C library.
from_conda_forge MinIO minio-2025.01 minio minio-server=2025.01

[ ${#missing[@]} -gt 0 ] || exit 0
if ! command -v apt-get >/dev/null; then
  go_without "these Debian packages, or their equals: ${missing[*]}"
  exit
fi

echo "Installing with apt-get, for the tests: ${missing[*]}"
echo "The system may start these as services. The tests do not use those, so you can disable them."
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
"${as_root[@]}" apt-get update -qq &&
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
  go_without "${missing[*]}"
