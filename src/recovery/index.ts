import { SpillwayError } from '../base/errors.js';
import type { SalvageReport, VerifyReport } from './reports.js';

export type { SalvageReport, VerifyReport };

export async function verify(folder: string): Promise<VerifyReport> {
  throw new SpillwayError('ERR_ENGINE', `This build cannot verify ${folder} yet.`);
}

export async function salvage(folder: string): Promise<SalvageReport> {
  throw new SpillwayError('ERR_ENGINE', `This build cannot salvage ${folder} yet.`);
}
