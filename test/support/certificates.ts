import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { LOOPBACK } from './ports.js';

/** A private CA, and a certificate from it for the loopback address. Returns the CA's text and the three paths. */
export function makeCertificates(folder: string) {
  const make = (name: string, ...more: string[]): void => {
    // Not Ed25519, whose signature names no hash for PostgreSQL's channel binding.
    const key = 'ec -pkeyopt ec_paramgen_curve:P-256';
    const args = `req -x509 -newkey ${key} -nodes -days 2 -subj /CN=${name} -keyout ${name}.key -out ${name}.crt`;
    execFileSync('openssl', [...args.split(' '), ...more], { cwd: folder, stdio: 'pipe' });
  };
  make('ca');
  make('server', '-CA', 'ca.crt', '-CAkey', 'ca.key', '-addext', `subjectAltName=IP:${LOOPBACK}`);
  const [caFile, certFile, keyFile] = ['ca.crt', 'server.crt', 'server.key'].map((name) => join(folder, name));
  return { ca: readFileSync(caFile, 'utf8'), caFile, certFile, keyFile };
}
