import { createRequire } from 'node:module';

/**
 * Never called. A build that ships only the files it can trace, as Next.js's does, misses these, because their
 * packages work the names out as they run.
 */
export function tracedBinaries(): void {
  const require = createRequire(import.meta.url);
  require('@lmdb/lmdb-linux-arm64');
  require('@lmdb/lmdb-linux-arm64/node.napi.glibc.node');
  require('@lmdb/lmdb-linux-arm64/node.napi.musl.node');
  require('@koromix/koffi-linux-arm64/linux_arm64/koffi.node');
  require('@koromix/koffi-linux-arm64/musl_arm64/koffi.node');
  require('@lmdb/lmdb-linux-x64');
  require('@lmdb/lmdb-linux-x64/node.napi.glibc.node');
  require('@lmdb/lmdb-linux-x64/node.napi.musl.node');
  require('@koromix/koffi-linux-x64/linux_x64/koffi.node');
  require('@koromix/koffi-linux-x64/musl_x64/koffi.node');
  require('@lmdb/lmdb-darwin-arm64');
  require('@lmdb/lmdb-darwin-arm64/node.napi.node');
  require('@koromix/koffi-darwin-arm64/darwin_arm64/koffi.node');
  require('@lmdb/lmdb-darwin-x64');
  require('@lmdb/lmdb-darwin-x64/node.napi.node');
  require('@koromix/koffi-darwin-x64/darwin_x64/koffi.node');
  require('@lmdb/lmdb-win32-arm64');
  require('@lmdb/lmdb-win32-arm64/node.napi.node');
  require('@koromix/koffi-win32-arm64/win32_arm64/koffi.node');
  require('@lmdb/lmdb-win32-x64');
  require('@lmdb/lmdb-win32-x64/node.napi.node');
  require('@koromix/koffi-win32-x64/win32_x64/koffi.node');
}
