export interface Sample {
  name: string;
  labels: Record<string, string>;
  value: number;
}

const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)/;
const LABEL = /(\w+)=("(?:[^"\\]|\\.)*")/g;

/** One scrape in Prometheus' text format. */
export class Metrics {
  readonly text: string;
  readonly samples: Sample[] = [];

  constructor(text: string) {
    this.text = text;
    for (const line of text.split('\n')) {
      const [, name, labelText = '', value] = SAMPLE.exec(line) ?? [];
      if (!name) continue;
      const labels = [...labelText.matchAll(LABEL)].map(([, key, quoted]) => [key, JSON.parse(quoted)]);
      this.samples.push({ name, labels: Object.fromEntries(labels), value: Number(value) });
    }
  }

  /** The samples of a metric that have at least these labels. */
  find(name: string, labels: Record<string, string> = {}): Sample[] {
    const wanted = Object.entries(labels);
    return this.samples.filter(
      (sample) => sample.name === name && wanted.every(([key, value]) => sample.labels[key] === value),
    );
  }

  /** 0 when nothing matches. */
  sum(name: string, labels?: Record<string, string>): number {
    return this.find(name, labels).reduce((total, sample) => total + sample.value, 0);
  }
}
