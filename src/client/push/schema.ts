import { SpillwayError } from '../../base/errors.js';
import { invalidOption, type Rule, rule } from '../../base/options.js';
import { quote } from '../../base/text.js';

export interface SchemaIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict = { readonly issues?: readonly SchemaIssue[] | undefined };

/** As much of a Standard Schema (standardschema.dev) as a queue needs. `T` is what it accepts, before any transform. */
export interface Schema<T = unknown> {
  readonly '~standard': {
    readonly validate: (value: unknown) => Verdict | Promise<Verdict>;
    readonly types?: { readonly input: T } | undefined;
  };
}

const ISSUES_SHOWN = 5;

export const standardSchema: Rule = rule(
  "a Standard Schema, such as zod's",
  (value) => typeof (value as Partial<Schema> | null)?.['~standard']?.validate === 'function',
);

/** What the schema makes of the value is not used: a codec might not keep it, and a second push would transform it again. */
export function checkAgainst(schema: Schema, queue: string, value: unknown): void {
  const verdict = schema['~standard'].validate(value);
  if ('then' in verdict) {
    Promise.resolve(verdict).catch(() => {});
    throw invalidOption(
      `push: the schema of ${quote(queue)} returned a promise, which a push cannot wait for. ` +
        'Use one whose checks are not async and do not throw. Nothing was stored.',
    );
  }
  const { issues } = verdict;
  if (!issues) return;
  const more = issues.length > ISSUES_SHOWN ? `, and ${issues.length - ISSUES_SHOWN} more` : '';
  const reasons = issues.slice(0, ISSUES_SHOWN).map(describe).join(', ');
  const message = `The value fails the schema of ${quote(queue)}: ${reasons}${more}. Nothing was stored.`;
  throw Object.assign(new SpillwayError('ERR_SCHEMA', message), { issues });
}

function describe({ path = [], message }: SchemaIssue): string {
  const place = Array.from(path, (step) => String(typeof step === 'object' ? step.key : step)).join('.');
  return quote(place ? `${place}: ${message}` : message);
}
