/** Users' text, made safe for a terminal or a log. The escapes are JSON's own, so JSON stays the same JSON. */

/** What could steer a terminal, break a line or reorder it. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

export function printable(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export function printableLines(text: string): string {
  return text.split('\n').map(printable).join('\n');
}

export function quote(text: string): string {
  return printable(JSON.stringify(text));
}
