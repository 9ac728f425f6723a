/** Node's permission model. Left to themselves, its refusals look like a broken install or a frozen owner. */
import { codeOf, SpillwayError } from '../base/errors.js';

function mayLoadAddons(): boolean {
  try {
    process.dlopen({}, '/');
    return true;
  } catch (error) {
    return codeOf(error) !== 'ERR_DLOPEN_DISABLED';
  }
}

export function checkPermissions(): void {
  const { permission, allowedNodeEnvironmentFlags } = process;
  if (!permission) return;
  const missing = [
    !mayLoadAddons() && '--allow-addons',
    !permission.has('child') && '--allow-child-process',
    allowedNodeEnvironmentFlags.has('--allow-net') && !permission.has('net') && '--allow-net',
  ].filter(Boolean);
  if (missing.length === 0) return;
  throw new SpillwayError(
    'ERR_UNSUPPORTED_PLATFORM',
    `Node's permission model keeps Spillway from starting its engine and talking to it. Add ${missing.join(' ')}.`,
  );
}
