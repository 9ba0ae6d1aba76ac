import { isGatedName } from '../../crd/crd.ts';
import { ProgressTracker, readSnapshot, type Progress, type Snapshot } from './progress.ts';
import { encodingVersion } from '../../crd/storageversion/format.ts';
import { hasStatus } from '../../kube/client.ts';
import { sleep } from '../../runtime/wait.ts';
import { errorMessage } from '../../runtime/log.ts';
import { defineCommand } from '../define-command.ts';
import { defaulted } from '../flags/parse.ts';
import { operatorClient, operatorFlags } from '../operator-client.ts';
import { duration } from '../flags/value-types.ts';

const POLL_MS = 500;
/** The spellings that kubectl takes. */
const OPERAND = /^(?:crds?|customresourcedefinitions?)(?:\.apiextensions\.k8s\.io)?\/(.*)$/i;

export const wait = defineCommand({
  name: 'wait',
  operands: 'crd/NAME',
  summary: "Wait until every running apiserver stores a CRD's objects in its current storage version",
  details:
    'It exits with 0 when a storage migration may start. Otherwise it says who is behind, and exits with 1.\n' +
    'It takes 25 s to be sure that an apiserver is down.',
  flags: {
    ...operatorFlags,
    timeout: defaulted(duration, '1m', 'How long to wait. With 0, it looks once.'),
  },
  check(_, operands) {
    if (operands.length === 1 && isGatedName(crdName(operands))) return [];
    return ["expected one argument, a CRD's full name, as in crd/widgets.example.com"];
  },
  async run(values, operands, signal) {
    const client = await operatorClient(values);
    const tracker = new ProgressTracker();
    const deadline = performance.now() + values.timeout;
    for (;;) {
      const snapshot = await readSnapshot(client, crdName(operands), signal).catch(unlessPermanent);
      let reason: string;
      if (typeof snapshot === 'string') {
        reason = snapshot;
      } else {
        checkPossible(snapshot);
        const progress = tracker.judge(snapshot, performance.now());
        if (progress.behind.length === 0 && progress.current.length > 0) {
          console.log(success(snapshot, progress));
          return 0;
        }
        reason = failure(snapshot, progress);
      }
      if (performance.now() >= deadline) throw new Error(reason);
      await sleep(Math.min(POLL_MS, deadline - performance.now()), signal);
      if (signal.aborted) throw new Error(reason);
    }
  },
});

function crdName([operand = '']: readonly string[]): string {
  return OPERAND.exec(operand)?.[1] ?? '';
}

/** The apiserver that answers may be restarting, which is worth waiting for. */
function unlessPermanent(error: unknown): string {
  if (hasStatus(error, 401, 403, 404)) throw error;
  return errorMessage(error);
}

function checkPossible({ crd, apiIsOn }: Snapshot): void {
  if (crd.stage === 'rejected') throw new Error(`${crd.name} is not served, because its names were not accepted`);
  if (apiIsOn) return;
  throw new Error(
    'the StorageVersion API is off, so nothing is published. To turn it on, give every apiserver\n' +
      '  --feature-gates=StorageVersionAPI=true --runtime-config=internal.apiserver.k8s.io/v1alpha1=true',
  );
}

function success({ crd }: Snapshot, { current, down }: Progress): string {
  const line = `${crd.name} is stored as ${encodingVersion(crd)} (generation ${crd.generation}) by ${current.join(', ')}`;
  return down.length === 0 ? line : `${line}; not running: ${down.join(', ')}`;
}

function failure({ crd }: Snapshot, { behind }: Progress): string {
  const lines = behind.length > 0 ? behind : ['no running apiserver was found in the Leases'];
  const goal = `generation ${crd.generation} (${encodingVersion(crd)}) of ${crd.name}`;
  return [`not every apiserver has published ${goal}:`, ...lines].join('\n  ');
}
