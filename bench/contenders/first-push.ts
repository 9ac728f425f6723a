/** A whole script, which imports nothing else. It prints how long it took from `import` to an accepted push. */
const startedAt = performance.now();
const { open } = await import('spillway');
const store = await open({ path: process.argv[2] });
store.queue('bench').push('first');
const firstPushMs = performance.now() - startedAt;
await store.close();
console.log(firstPushMs);

export {};
