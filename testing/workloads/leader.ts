// A real kube-controller-manager with all its default controllers, under a user of its own, seen through the audit logs.
import { eventually, OLD, type Cluster, type Endpoint } from '../index.ts';
import { runAllControllers } from '../programs/controller-manager.ts';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases';

/** Resolves once it leads, and its garbage collector has synced every informer. `reader` is for the test's own calls. */
export async function startLeader(cluster: Cluster, user: string, endpoint: Endpoint, reader: Endpoint) {
  const identity = await cluster.site.ca.issue({ user, groups: ['system:masters'] });
  const daemon = runAllControllers(cluster, endpoint, OLD, [
    `--kubeconfig=${endpoint.kubeconfig(identity)}`,
    '--leader-elect=true',
    `--leader-elect-resource-name=${user}`,
  ]);
  await daemon.until('to sync', () => daemon.output().includes('Proceeding to collect garbage'));
  const lease = async () => (await reader.get(`${LEASES}/${user}`)).spec;
  const requests = () =>
    cluster.nodes.flatMap(({ apiserver }) => apiserver.auditEvents()).filter((event) => event.user.username === user);
  const listed = () => new Set(lists(requests()).map(({ auditID }) => auditID));
  // Its other informers have synced once every resource that it has listed is being watched.
  await eventually('every informer to watch', () => {
    const all = requests();
    const watched = new Set(all.filter(({ verb }) => verb === 'watch').map(resourceOf));
    return lists(all).every((event) => watched.has(resourceOf(event)));
  });
  const { holderIdentity } = await lease();
  const atStart = listed();
  return {
    daemon,
    listsAtStart: atStart.size,
    /** The resource of each LIST since its start. */
    relists: (): string[] =>
      lists(requests())
        .filter(({ auditID }) => !atStart.has(auditID))
        .map(resourceOf),
    /** It has renewed the Lease since this call, under the name that it first had. */
    async stillLeads(): Promise<boolean> {
      const { renewTime } = await lease();
      await eventually('a renewal', async () => !daemon.running || (await lease()).renewTime !== renewTime);
      return daemon.running && (await lease()).holderIdentity === holderIdentity;
    },
  };
}

const resourceOf = ({ objectRef }) => `${objectRef.apiGroup ?? ''}/${objectRef.resource}`;

/** A streaming list is audited as a watch. */
function lists(events: any[]): any[] {
  const isList = ({ verb, stage, requestURI }) =>
    verb === 'list' || (stage === 'ResponseStarted' && requestURI.includes('sendInitialEvents=true'));
  return events.filter(isList);
}
