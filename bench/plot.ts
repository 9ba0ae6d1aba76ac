import { figure, median, type Results } from './results.ts';

const [WIDTH, LABEL, BAR, ROW] = [400, 130, 210, 22];

/** An SVG with one panel of bars per measure: the median, with a line for the range. */
export function plot({ samples }: Results, measures: string[]): string {
  const shown = measures.filter((measure) => measure in samples);
  const rows = Math.max(...shown.map((measure) => Object.keys(samples[measure]).length));
  const height = (rows + 2) * ROW;
  const panels = shown.map((measure, i) => {
    const [x, y] = [(i % 2) * WIDTH, Math.floor(i / 2) * height];
    return `<g transform="translate(${x + 10} ${y + ROW})">\n${panel(measure, samples[measure])}\n</g>`;
  });
  const size = `width="${WIDTH * 2 + 20}" height="${Math.ceil(shown.length / 2) * height}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="#24292f">`,
    `<rect ${size} fill="white"/>`,
    ...panels,
    '</svg>\n',
  ].join('\n');
}

function panel(measure: string, contenders: Record<string, number[]>): string {
  const largest = Math.max(...Object.values(contenders).flat());
  const length = (value: number) => Math.round((Math.max(value, 0) / largest) * BAR);
  const bars = Object.entries(contenders).map(([name, values], row) => {
    const y = (row + 1) * ROW;
    const [low, high] = [LABEL + length(Math.min(...values)), LABEL + length(Math.max(...values))];
    const colour = name.startsWith('uvip') ? '#326ce5' : '#b6bec8';
    return [
      `<text x="${LABEL - 8}" y="${y}" text-anchor="end">${name}</text>`,
      `<rect x="${LABEL}" y="${y - 12}" width="${length(median(values))}" height="16" fill="${colour}"/>`,
      `<path d="M${low} ${y - 4}H${high}" stroke="#24292f"/>`,
      `<text x="${high + 6}" y="${y}">${figure(median(values))}</text>`,
    ].join('');
  });
  return [`<text font-weight="bold">${measure}</text>`, ...bars].join('\n');
}
