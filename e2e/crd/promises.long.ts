// More storage version changes than promises.test.ts has time for, so that a rare race has its chance.
import t from 'tap';
import { Widgets } from '../../testing/fixtures/widgets.ts';
import { checkSwitches, startPatientPair } from './promises.ts';

const cluster = await startPatientPair(t);

t.test('no write lands in the wrong version in 100 storage version changes', (t) =>
  checkSwitches(t, cluster, new Widgets('plain'), 100),
);
