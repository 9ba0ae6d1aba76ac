import t from 'tap';
import { classify } from '../../../src/kube/request-info.ts';
import { plannedMove, resumeOrder } from '../../../src/proxy/watch/placement.ts';
import { Rebalancer } from '../../../src/proxy/watch/rebalancer.ts';
import { NEW, server, viewOf } from '../../discovery/fixtures.ts';

const DOWN = { healthy: false };
const UNREADY = { healthy: false, lastResort: true };

/** Each server is `[minor, uptime in seconds, state]`. The first is `a`, the local one. */
function placement(specs, on: string, client = 0): any {
  const servers = specs.map(([minor, uptime, state], i) =>
    server('abc'[i], minor, NEW, { local: i === 0, uptime, ...state }),
  );
  return {
    view: viewOf(servers),
    request: {
      info: classify('GET', '/api/v1/pods?watch=1'),
      client: client ? { major: 1, minor: client } : undefined,
    },
    current: servers.find(({ id }) => id === on),
    uptimeMs: ({ uptime }) => uptime * 1000,
    turn: 0,
  };
}
const ids = (servers) => servers.map(({ id }) => id).join('');

t.test('the order in which servers are tried', async (t) => {
  // prettier-ignore
  for (const [name, specs, on, client, expected] of [
    ['the longest running first', [[33, 0, DOWN], [33, 20], [33, 200]], 'a', 33, 'cb'],
    ['the local one among those that have run long', [[33, 400], [33, 9000], [33, 0, DOWN]], 'c', 33, 'ab'],
    ['never an older one while a new one is healthy', [[34, 0, DOWN], [33, 9000], [34, 1]], 'a', 34, 'c'],
    ['an older one when no new one is', [[34, 0, DOWN], [33, 9000], [32, 9000]], 'a', 34, 'b'],
    ['for a client without a version, an older one last', [[34, 0, DOWN], [33, 9000], [34, 1]], 'a', 0, 'cb'],
    ['an unready one only if none is healthy', [[33, 0, DOWN], [33, 9, UNREADY], [33, 0, DOWN]], 'a', 0, 'b'],
  ] as const) {
    t.equal(ids(resumeOrder(placement(specs, on, client))), expected, name);
  }
});

t.test('when an open watch is moved', async (t) => {
  // prettier-ignore
  for (const [name, specs, on, client, expected] of [
    ['it is at home', [[33, 99], [34, 999]], 'a', 33, undefined],
    ['its own node is back', [[33, 10], [34, 999]], 'b', 33, 'rebalance a'],
    ['but has only just started', [[33, 9], [34, 999]], 'b', 33, 'rebalance '],
    ['its own node is too old for it', [[33, 99], [34, 99], [34, 999]], 'b', 34, undefined],
    ['a server that is new enough has come', [[33, 99], [34, 99]], 'a', 34, 'rebalance b'],
    ['its server is down', [[34, 99, DOWN], [33, 99]], 'a', 34, 'unhealthy b'],
    ['its server is unready', [[34, 99, UNREADY], [34, 99]], 'a', 34, 'unhealthy b'],
    ['it is unready, but the other would drop fields', [[34, 99, UNREADY], [33, 99]], 'a', 34, 'unhealthy '],
    ['all are unready', [[33, 99, UNREADY], [33, 99, UNREADY]], 'b', 33, 'unhealthy '],
  ] as const) {
    const move = plannedMove(placement(specs, on, client));
    t.equal(move && `${move.cause} ${ids(move.targets)}`, expected, name);
  }
});

t.test('watches leave an unhealthy server at once, and go home 50 a second', async (t) => {
  const watchesThat = (cause) =>
    Array.from({ length: 200 }, () => {
      const watch = { moves: 0, plannedMove: () => ({ cause, targets: [{}] }), move: () => watch.moves++ };
      return watch;
    });
  const [urgent, slow] = [watchesThat('unhealthy'), watchesThat('rebalance')];
  const rebalancer = new Rebalancer(new Set([...slow, ...urgent]) as any);
  const view: any = {};
  const movesAt = (now) => {
    rebalancer.reconcile(view, now);
    return [urgent, slow].map((watches) => watches.reduce((sum, { moves }) => sum + moves, 0));
  };
  t.same(movesAt(0), [200, 50]);
  t.same(movesAt(500), [200, 75]);
  t.same(movesAt(2000), [400, 125], 'a move that failed is tried again, later');
});
