/** Figures as people read them. */

export function count(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (seconds < 1) return `${Math.max(0, Math.round(ms))}ms`;
  if (minutes < 1) return `${seconds}s`;
  if (hours < 1) return `${minutes}m${seconds % 60}s`;
  return days < 1 ? `${hours}h${minutes % 60}m` : `${days}d${hours % 24}h`;
}
