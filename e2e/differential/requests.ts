// Generated requests: ordinary ones, and the same spelled in every way that an apiserver might still accept.
import * as fc from 'fast-check';

const SEED = 20260102;
const escaped = (text: string) => text.replace(/./g, (letter) => `%${letter.charCodeAt(0).toString(16)}`);

type Respelling = (segments: string[], at: number) => string[];

/** Each changes a path's segments at one place. */
const RESPELLINGS: Respelling[] = [
  (segments, at) => segments.with(at, escaped(segments[at])),
  (segments, at) => segments.with(at, escaped(segments[at].slice(0, 1)) + segments[at].slice(1)),
  (segments, at) => segments.toSpliced(at, 2, segments.slice(at, at + 2).join('%2F')),
  (segments, at) => segments.with(at, segments[at].toUpperCase()),
  (segments, at) => segments.with(at, `${segments[at]};a=b`),
  (segments, at) => segments.with(at, `${segments[at]}%00`),
  (segments, at) => segments.with(at, `${segments[at]}%zz`),
  (segments, at) => segments.with(at, escaped(escaped(segments[at]))),
  (segments, at) => segments.toSpliced(at, 0, ''),
  (segments, at) => segments.toSpliced(at, 0, '.'),
  (segments, at) => segments.toSpliced(at, 0, 'x', '..'),
  (segments, at) => segments.toSpliced(at, 0, 'watch'),
  (segments, at) => segments.toSpliced(at, 0, 'proxy'),
  (segments, at) => segments.toSpliced(at, 1),
  (segments) => [...segments, ''],
  (segments) => [...segments, 'more'],
  // The apiserver finds a CRD by joining the resource and the group with a dot.
  (segments) => segments.map((text) => ({ 'example.com': 'com', widgets: 'widgets.example' })[text] ?? text),
];

function spellingsOf(path: string): fc.Arbitrary<string> {
  const changes = fc.array(fc.tuple(fc.constantFrom(...RESPELLINGS), fc.nat(20)), { maxLength: 2 });
  return changes.map((chosen) => {
    let segments = path.split('/').slice(1);
    for (const [respell, at] of chosen) if (segments.length > 0) segments = respell(segments, at % segments.length);
    return `/${segments.join('/')}`;
  });
}

/** The same requests every time. `bases` are `METHOD path` each. */
export async function generateRequests(bases: string[], count: number) {
  const request = fc.constantFrom(...bases).chain((base) => {
    const [method, path] = base.split(' ');
    return spellingsOf(path).map((spelled) => ({ method, path: spelled, base }));
  });
  const requests = await fc.sample(request, { seed: SEED, numRuns: count, unbiased: true });
  return [...new Map(requests.map((made) => [`${made.method} ${made.path}`, made])).values()];
}
