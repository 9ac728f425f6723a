/** Whose engine should own a folder: an application's before a command's, and then that of the later release. */
import { RELEASE } from '../base/release.js';

export type Precedence = Readonly<{ release: string; isCommand: boolean }>;

let isCommand = false;

/** From now on, this thread's engines give their folders up to any application. */
export function actAsCommand(): void {
  isCommand = true;
}

export function ownPrecedence(): Precedence {
  return { release: RELEASE, isCommand };
}

export function precedes(left: Precedence, right: Precedence): boolean {
  return left.isCommand === right.isCommand ? isLater(left.release, right.release) : right.isCommand;
}

/** By major, minor and patch number. */
export function isLater(release: string, other: string): boolean {
  const [left, right] = [release, other].map((each) => each.split('.', 3).map((part) => Number.parseInt(part, 10)));
  const index = left.findIndex((number, place) => number !== right[place]);
  return index >= 0 && left[index] > right[index];
}
