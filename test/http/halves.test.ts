import { expect, test } from 'vitest';
import { Halves } from '../../src/destinations/http/halves.js';

const messagesOf = (ids) => [...ids].map((id) => ({ id }));

test.each([
  ['cdefg', 'abcdefghi', ['ab', 'cde', 'fg', 'hi']],
  ['abcd', 'abc', ['ab', 'c']],
  ['abcd', 'cd', undefined],
  ['b', 'abc', ['a', 'b', 'c']],
  ['xy', 'abc', undefined],
])('after %s has stepped aside, %s goes as %j', (aside, batch, parts) => {
  const halves = new Halves();
  halves.remember(messagesOf(aside));
  expect(halves.separate(messagesOf(batch))?.map((part) => part.map(({ id }) => id).join(''))).toEqual(parts);
  expect(halves.separate(messagesOf(batch))).toBeUndefined();
});
