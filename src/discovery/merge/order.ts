import { KUBERNETES_GROUPS } from '../../routing/kubernetes-groups.ts';

const API_VERSION = /^v(\d+)(?:(alpha|beta)(\d+))?$/;
const MATURITY = ['alpha', 'beta', undefined];

/** By code unit, like Go, so that no locale can change it. */
export function compareNames(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}

/** Most preferred first: stable, beta, alpha, each from the highest number down; then other names alphabetically. */
export function compareApiVersions(a: string, b: string): number {
  const left = API_VERSION.exec(a);
  const right = API_VERSION.exec(b);
  if (!left || !right) return Number(!left) - Number(!right) || compareNames(a, b);
  return (
    MATURITY.indexOf(right[2]) - MATURITY.indexOf(left[2]) ||
    Number(right[1]) - Number(left[1]) ||
    Number(right[3] ?? 0) - Number(left[3] ?? 0)
  );
}

/** One order of groups that keeps each server's own. Where those contradict each other, the first list decides. */
export function mergeGroupOrders(orders: readonly (readonly string[])[]): string[] {
  const rank = (name: string) => KUBERNETES_GROUPS.indexOf(name) + 1 || KUBERNETES_GROUPS.length + 1;
  const merged: string[] = [];
  for (let lists = orders; ;) {
    const heads = lists.flatMap((list) => list.slice(0, 1));
    const free = heads.filter((head) => lists.every((list) => !list.includes(head, 1)));
    const next = free.sort((a, b) => rank(a) - rank(b) || compareNames(a, b))[0] ?? heads[0];
    if (next === undefined) return merged;
    merged.push(next);
    lists = lists.map((list) => list.filter((name) => name !== next));
  }
}

/** `own`, and those of `others` whose name it lacks. Sorted by name if any were added, as the apiserver's lists are. */
export function addMissing<T>(own: readonly T[], others: readonly T[], nameOf: (item: T) => string): readonly T[] {
  const names = new Set(own.map(nameOf));
  const missing = others.filter((item) => !names.has(nameOf(item)));
  if (missing.length === 0) return own;
  return [...own, ...missing].sort((a, b) => compareNames(nameOf(a), nameOf(b)));
}
