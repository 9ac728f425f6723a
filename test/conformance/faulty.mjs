import { BlockedError, UnreachableError } from 'spillway';

/** Posts each batch as JSON, and has the one fault that is named. */
export default ({ url, password, fault }) => ({
  onceOnly: fault === 'claims to be once-only',
  async send(messages, { signal }) {
    let values = messages.map(({ data }) => data);
    if (fault === 'cuts a batch short') values = values.slice(0, 100);
    if (fault === 'reverses a batch') values.reverse();
    if (fault === 'drops poison') values = values.filter((value) => value !== 'poison');
    const request = { method: 'POST', headers: { authorization: password }, body: JSON.stringify(values), signal };
    const response = await fetch(url, request).catch(() => undefined);
    if (!response && fault !== 'swallows errors') throw new UnreachableError('No answer.');
    if (response?.status !== 401) return;
    if (fault === 'logs the password') console.error('Refused', btoa(`app:${password}`));
    throw new BlockedError(fault === 'quotes the password' ? `Refused ${password}` : 'Refused');
  },
});
