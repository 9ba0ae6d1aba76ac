// Samples by measure and contender, and the tables made from them.

export function quantile(values: number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return sorted[Math.floor(at)] + (sorted[Math.ceil(at)] - sorted[Math.floor(at)]) * (at % 1);
}

export const median = (values: number[]) => quantile(values, 0.5);

export function figure(value: number): string {
  return Number(value.toPrecision(Math.abs(value) < 100 ? 2 + Number(Math.abs(value) >= 10) : 3)).toLocaleString('en');
}

export const BASELINE = 'HAProxy (HTTP/1.1)';

export class Results {
  /** Measure, then contender, then one sample per round. */
  readonly samples: Record<string, Record<string, number[]>> = {};

  add(measure: string, contender: string, value: number): void {
    if (!Number.isFinite(value)) throw new Error(`${measure}: ${contender} gave ${value}`);
    ((this.samples[measure] ??= {})[contender] ??= []).push(value);
  }

  /** Markdown: the median, the range over the rounds, and the ratio to the baseline. */
  table(): string {
    const lines = ['| measure | of | median | range | × HAProxy (HTTP/1.1) |', '| --- | --- | --: | --: | --: |'];
    for (const [measure, contenders] of Object.entries(this.samples)) {
      const baseline = contenders[BASELINE] && median(contenders[BASELINE]);
      Object.entries(contenders).forEach(([contender, values], row) => {
        const range = values.length > 1 ? `${figure(Math.min(...values))} to ${figure(Math.max(...values))}` : '';
        const ratio = baseline > 0 ? (median(values) / baseline).toFixed(2) : '';
        lines.push(`| ${row === 0 ? measure : ''} | ${contender} | ${figure(median(values))} | ${range} | ${ratio} |`);
      });
    }
    return lines.join('\n');
  }
}
