/** Starts one of the two soaks. Each reads its own flags. */
await import(process.argv.some((word) => word.startsWith('--replacements')) ? './replacements/main.js' : './kills.js');
