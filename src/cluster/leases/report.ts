/**
 * What a sidecar says in its Lease of how it sees the control plane. It is for `uvip status`, whose user may be unable
 * to reach any one node. No sidecar acts on another's.
 */
import * as v from 'valibot';
import type { UpdateRouting } from '../../routing/update-routing.ts';
import type { Server } from '../../routing/view.ts';

export type PeerStatus = Pick<Server, 'id' | 'hasSidecar' | 'running' | 'healthy' | 'lastResort' | 'acceptsFrontProxy'>;

export interface Report {
  readonly notReadyReason: string | undefined;
  readonly updateRouting: UpdateRouting;
  /** Every server in its view, its own too. */
  readonly servers: readonly PeerStatus[];
}

/** Every release reads this, so its names stay, and it may only gain fields. */
const STORED = v.object({
  obstacle: v.optional(v.string()),
  // The first release takes any other value for a garbled report, so `auto` is `newest` with a mark.
  updateRouting: v.picklist(['local', 'newest']),
  auto: v.optional(v.boolean()),
  servers: v.array(
    v.object({
      id: v.string(),
      hasSidecar: v.boolean(),
      running: v.boolean(),
      healthy: v.boolean(),
      lastResort: v.optional(v.boolean(), false),
      takesOurWord: v.boolean(),
    }),
  ),
});

export function formatReport({ notReadyReason, updateRouting, servers }: Report): string {
  return JSON.stringify({
    obstacle: notReadyReason,
    updateRouting: updateRouting === 'local' ? 'local' : 'newest',
    auto: updateRouting === 'auto' || undefined,
    servers: servers.map(({ id, hasSidecar, running, healthy, lastResort, acceptsFrontProxy }) => {
      return { id, hasSidecar, running, healthy, lastResort, takesOurWord: acceptsFrontProxy };
    }),
  } satisfies v.InferInput<typeof STORED>);
}

/** Undefined if it is missing or garbled. */
export function parseReport(text: string | undefined): Report | undefined {
  const { success, output } = v.safeParse(v.pipe(v.string(), v.parseJson(), STORED), text);
  if (!success) return undefined;
  return {
    notReadyReason: output.obstacle,
    updateRouting: output.auto ? 'auto' : output.updateRouting,
    servers: output.servers.map(({ takesOurWord, ...status }) => ({ ...status, acceptsFrontProxy: takesOurWord })),
  };
}
