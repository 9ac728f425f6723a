/**
 * A queue's name on the board. Bull Board decodes its URLs twice, which fails at a `%`, and keeps names as the keys of
 * plain objects. A browser takes `.` and `..` for steps in a path.
 */
export function toBoardName(name: string): string {
  const unsafe = name === '.' || name === '..' || name in {} ? /^./ : /[%~]/g;
  return name.replace(unsafe, (character) => `~${character.charCodeAt(0).toString(16)}`);
}

export function fromBoardName(name: string): string {
  return name.replace(/~([\da-f]{2})/g, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)));
}
