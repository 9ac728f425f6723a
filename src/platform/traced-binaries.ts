import { createRequire } from 'node:module';

/**
 * Never called. A build that ships only the files it can trace, as Next.js's does, misses these, because their
 * packages work the names out as they run.
 */
export function tracedBinaries(): string[] {
  const require = createRequire(import.meta.url);
  return [
    require.resolve(`@lmdb/lmdb-${process.platform}-${process.arch}`),
    require.resolve(`@lmdb/lmdb-${process.platform}-${process.arch}/node.napi.glibc.node`),
    require.resolve(`@lmdb/lmdb-${process.platform}-${process.arch}/node.napi.musl.node`),
    require.resolve(`@koromix/koffi-${process.platform}-${process.arch}/linux_${process.arch}/koffi.node`),
    require.resolve(`@koromix/koffi-${process.platform}-${process.arch}/musl_${process.arch}/koffi.node`),
  ];
}
