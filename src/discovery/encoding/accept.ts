export const MEDIA_TYPES = {
  json: 'application/json',
  yaml: 'application/yaml',
  protobuf: 'application/vnd.kubernetes.protobuf',
} as const;

export type Encoding = keyof typeof MEDIA_TYPES;

/** The legacy documents, or a version of aggregated discovery. */
export type Form = 'legacy' | 'v2' | 'v2beta1';

/** Something that the client accepts and uvip can write. */
export interface Format {
  readonly form: Form;
  readonly encoding: Encoding;
  readonly pretty: boolean;
}

interface Clause {
  readonly type: string;
  readonly quality: number;
  readonly parameters: ReadonlyMap<string, string>;
}

/** Headers are read before anyone is authenticated, and may be 1 MiB long. kubectl sends three clauses of four parts. */
const MAX_ITEMS = 64;
const MAX_CLAUSE_PARTS = 16;
const ITEM = /[^,\s][^,]*/g;

const ENCODINGS = new Map<string, Encoding>([
  ['*/*', 'json'],
  ['application/*', 'json'],
  [MEDIA_TYPES.json, 'json'],
  [MEDIA_TYPES.yaml, 'yaml'],
  [MEDIA_TYPES.protobuf, 'protobuf'],
]);

/** Whether the client prefers the local server's own view to the merged one. */
export function asksForOwnView(accept: string | undefined): boolean {
  if (!accept?.includes('nopeer')) return false;
  const preferred = parseAccept(accept).find((clause) => formatOf(clause) !== undefined);
  return preferred?.parameters.get('profile') === 'nopeer';
}

/** In the client's order of preference. */
export function acceptedFormats(accept: string | undefined): Format[] {
  return parseAccept(accept || '*/*').flatMap((clause) => formatOf(clause) ?? []);
}

export function mediaType(form: Form, encoding: Encoding): string {
  const type = MEDIA_TYPES[encoding];
  return form === 'legacy' ? type : `${type};g=apidiscovery.k8s.io;v=${form};as=APIGroupDiscoveryList`;
}

/** The format that a `Content-Type` names. */
export function formatOfContent(contentType: string): Format | undefined {
  return formatOf(parseClause(contentType));
}

/** The first items of a comma-separated header. Empty ones don't count. */
export function listItems(header: string): string[] {
  return Array.from(header.matchAll(ITEM).take(MAX_ITEMS), ([item]) => item.trimEnd());
}

function formatOf({ type, parameters }: Clause): Format | undefined {
  const encoding = ENCODINGS.get(type);
  const form = formOf(parameters);
  if (!encoding || !form || parameters.get('sv')) return undefined;
  return { form, encoding, pretty: parameters.get('pretty') === '1' };
}

function formOf(parameters: Clause['parameters']): Form | undefined {
  const [group, version, kind] = ['g', 'v', 'as'].map((name) => parameters.get(name));
  if (group === undefined && version === undefined && kind === undefined) return 'legacy';
  if (group !== 'apidiscovery.k8s.io' || kind !== 'APIGroupDiscoveryList') return undefined;
  return version === 'v2' || version === 'v2beta1' ? version : undefined;
}

/** Best first. As in the apiserver, `q=0` ranks a clause last and doesn't rule it out. */
function parseAccept(accept: string): Clause[] {
  const wildcards = ({ type }: Clause) => type.split('*').length;
  return listItems(accept)
    .map(parseClause)
    .filter(({ type }) => ENCODINGS.has(type))
    .sort((a, b) => b.quality - a.quality || wildcards(a) - wildcards(b));
}

function parseClause(text: string): Clause {
  const [type = '', ...pairs] = text.split(';', MAX_CLAUSE_PARTS).map((part) => part.trim());
  const parameters = new Map<string, string>();
  for (const pair of pairs) {
    const [name = '', value] = pair.split('=', 2);
    if (value !== undefined) parameters.set(name.trim(), value.trim());
  }
  return { type: type === '*' ? '*/*' : type, quality: Number(parameters.get('q') ?? 1) || 0, parameters };
}
