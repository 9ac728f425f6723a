/**
 * A queue's name on the board. Bull Board decodes its URLs twice, which fails at a `%`, and keeps names as the keys of
 * plain objects. In a path, a browser takes `.` and `..` for steps, turns `\` into `/`, and drops a space at the end.
 */
export function toBoardName(name: string): string {
  const unsafe = name === '.' || name === '..' || name in {} ? /^./ : /[%~\\]| $/g;
  return name.replace(unsafe, (character) => `~${character.charCodeAt(0).toString(16)}`);
}

export function fromBoardName(name: string): string {
  return name.replace(/~([\da-f]{2})/g, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)));
}

/** A schedule's name is only ever part of a request, where just `.` and `..` go wrong. They get a `~` in front. */
export function toSchedulerId(name: string): string {
  return name.replace(/^(?=~*\.\.?$)/, '~');
}

export function fromSchedulerId(id: string): string {
  return id.replace(/^~(?=~*\.\.?$)/, '');
}
