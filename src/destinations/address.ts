/** Reading the options `url` and `connection`, for every destination. */
import { type Rule, rule } from '../base/options.js';

export function urlMatching(expected: string, pattern: RegExp): Rule {
  return rule(expected, (value) => typeof value === 'string' && pattern.test(value) && URL.canParse(value));
}

/** As `net.connect` takes them: an IPv6 address has no brackets. */
export function hostAndPort({ hostname, port }: URL): { host: string; port: number | undefined } {
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) || undefined };
}

/** So that, spread over other options, they override only what they set. */
export function withoutUndefined<Options extends object>(options: Options): Options {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as Options;
}
